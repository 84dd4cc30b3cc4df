package journal

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

// A Row is a rank as the commands list it, in a table or in JSON.
type Row struct {
	Rank int    `json:"rank"`
	Host string `json:"host"`
	PID  int    `json:"pid"`
	watchdog.State
	Failed     uint64            `json:"failed"`
	Paths      map[string]uint64 `json:"paths,omitempty"`
	MovedBytes uint64            `json:"moved_bytes"`
	Pool       PoolUse           `json:"pool"`
	// StillSeconds is how long it has made no progress.
	StillSeconds float64 `json:"still_seconds"`
	// Waits groups its unfinished operations, the most common first.
	Waits []watchdog.Backlog `json:"waits"`
}

// A PoolUse describes a rank's output buffers.
type PoolUse struct {
	Count    int    `json:"count"`
	InUse    int    `json:"in_use"`
	Peak     int    `json:"peak"`
	Waiting  int    `json:"waiting"`
	Waits    uint64 `json:"waits"`
	Reclaims uint64 `json:"reclaims"`
}

// Row sums the account up.
func (a *Account) Row() Row {
	state, s := &a.State, &a.State.Snapshot
	row := Row{
		Rank: a.Identity.Rank, Host: a.Identity.Host, PID: a.Identity.PID, State: s.State,
		Failed: state.Failed, Paths: state.Paths, MovedBytes: state.MovedBytes(), StillSeconds: state.Still.Seconds(),
		Pool: PoolUse{
			Count: s.Pool.Count, InUse: state.Buffers, Peak: state.PeakBuffers,
			Waiting: s.Pool.Waiting, Waits: state.BufferWaits, Reclaims: s.Pool.Reclaims,
		},
		Waits: append([]watchdog.Backlog{}, s.Backlog...),
	}
	slices.SortFunc(row.Waits, detect.MostCommonFirst)
	for i := range row.Waits {
		row.Waits[i].Ranks = []int{row.Rank}
	}
	return row
}

// Waiting puts what the rank waits for into one line, which is empty if it is nothing.
func (r Row) Waiting() string {
	const shown = 2
	var phrases []string
	if r.ClosedAt != "" && len(r.Waits) > 0 {
		phrases = append(phrases, "in Close")
	}
	for _, wait := range r.Waits[:min(len(r.Waits), shown)] {
		wait.Ranks = nil
		phrases = append(phrases, wait.String())
	}
	if len(r.Waits) > shown {
		phrases = append(phrases, "and more")
	}
	return strings.Join(phrases, "; ")
}
