package journal

import (
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

// An Account is all that is known of one rank.
type RankRecord struct {
	Identity Identity `json:"identity"`
	State    State    `json:"state"`
	// Verdict is the latest, if there has been one.
	Verdict *Verdict `json:"verdict,omitempty"`
	History []Sample `json:"history,omitempty"`
	// Latest holds the operations that ended last, and Slow those that took long.
	Latest []Operation `json:"latest,omitempty"`
	Slow   []Operation `json:"slow,omitempty"`
}

// An Identity is what stays the same over a rank's life.
type Identity struct {
	Job     string    `json:"job"`
	Rank    int       `json:"rank"`
	Ranks   int       `json:"ranks"`
	Host    string    `json:"host"`
	PID     int       `json:"pid"`
	Program string    `json:"program"`
	Began   time.Time `json:"began"`
	// SlurmNode is the name by which Slurm knows the host, in a job under Slurm.
	SlurmNode string `json:"slurm_node,omitempty"`
	// Flags holds those of Sluice's flags that the rank was given, and none of the application's.
	Flags string `json:"flags,omitempty"`
	// Warn and Timeout are the watchdog's settings.
	Warn    time.Duration `json:"warn_ns"`
	Timeout time.Duration `json:"timeout_ns"`
	// Exact is set if operations were timed by the real clock and not by the watchdog's
	// ticks, and if the bytes of every copy were counted.
	Exact bool `json:"exact"`
}

// WriteInterval is the time between two updates of a journal.
const WriteInterval = time.Second

// End returns when the last of the accounts ends.
func End(records []RankRecord) (end time.Duration) {
	for i := range records {
		end = max(end, records[i].State.At)
	}
	return end
}

// A State is a rank at one moment.
type State struct {
	At       time.Duration     `json:"at_ns"`
	Snapshot snapshot.Snapshot `json:"snapshot"`
	// Resumed is when its process last came back from being stopped, or 0.
	Resumed time.Duration `json:"resumed_ns,omitempty"`
	// Still is how long it has made no progress. The snapshot's is 0 if a link may be why.
	Still time.Duration `json:"still_ns"`
	// Failed counts the copies that failed, Paths those that completed, and Slow the
	// slow operations of every kind.
	Failed uint64            `json:"failed"`
	Paths  map[string]uint64 `json:"paths,omitempty"`
	Slow   uint64            `json:"slow"`
	// Buffers is how many output buffers are held, PeakBuffers the most that ever were,
	// and BufferWaits how often a flow has waited for one.
	Buffers     int    `json:"buffers"`
	PeakBuffers int    `json:"peak_buffers"`
	BufferWaits uint64 `json:"buffer_waits"`

	Traffic []Flow             `json:"traffic,omitempty"`
	Silent  []snapshot.Silence `json:"silent,omitempty"`
	// Incidents holds the latest, oldest first.
	Incidents []Incident `json:"incidents,omitempty"`
	// Closed is set once the rank has left its job.
	Closed bool `json:"closed,omitempty"`
}

// A Flow counts the bytes of the completed copies between two ranks that this rank moved.
type Flow struct {
	Src   int    `json:"src"`
	Dst   int    `json:"dst"`
	Bytes uint64 `json:"bytes"`
}

// An Incident is a warning or a verdict.
type Incident struct {
	At time.Duration `json:"at_ns"`
	// Finder is the rank that printed it. Only that rank learns when a warning is Cleared.
	Finder  int              `json:"finder"`
	Finding snapshot.Finding `json:"finding"`
	Cleared time.Duration    `json:"cleared_ns,omitempty"`
}

// A Verdict is the watchdog's own report.
type Verdict struct {
	At     time.Duration    `json:"at_ns"`
	Report *watchdog.Report `json:"report"`
}

// An Announcement is how a rank tells "sluice run" of a verdict.
type Announcement struct {
	Identity Identity         `json:"identity"`
	Report   *watchdog.Report `json:"report"`
}

// A Sample has a rank's counts of copies at a moment, and the most output buffers that
// were seen held, and flows seen waiting, since the sample before.
type Sample struct {
	At        time.Duration `json:"at_ns"`
	Started   uint64        `json:"started"`
	Completed uint64        `json:"completed"`
	Buffers   int           `json:"buffers,omitempty"`
	Waiting   int           `json:"waiting,omitempty"`
}

// An Operation is one that has ended. The fields that watchdog.Operation has too mean
// the same there.
type Operation struct {
	Kind      string         `json:"kind"`
	Requester int            `json:"requester"`
	Number    uint64         `json:"number"`
	Label     string         `json:"label,omitempty"`
	Site      string         `json:"site,omitempty"`
	Copy      *watchdog.Copy `json:"copy,omitempty"`
	Task      *watchdog.Task `json:"task,omitempty"`
	// TraceID and SpanID name the span that it was submitted under.
	TraceID string        `json:"trace_id,omitempty"`
	SpanID  string        `json:"span_id,omitempty"`
	Began   time.Duration `json:"began_ns"`
	Ended   time.Duration `json:"ended_ns"`
	Path    string        `json:"path,omitempty"`
	Error   string        `json:"error,omitempty"`
}

// Describe returns the operation as the watchdog would have seen it on a rank.
func (o *Operation) Describe(rank int) watchdog.Operation {
	return watchdog.Operation{
		Kind: o.Kind, Requester: o.Requester, Number: o.Number, Label: o.Label, TraceID: o.TraceID, Site: o.Site,
		Rank: rank, Peer: -1, AgeSeconds: (o.Ended - o.Began).Seconds(), Copy: o.Copy, Task: o.Task,
	}
}

// MovedBytes returns the sum of the rank's traffic.
func (s *State) MovedBytes() (bytes uint64) {
	for _, flow := range s.Traffic {
		bytes += flow.Bytes
	}
	return bytes
}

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
func (a *RankRecord) Row() Row {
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
