package journal

import (
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

// A RankRecord is everything that the flight recorder holds about one rank.
type RankRecord struct {
	Identity Identity `json:"identity"`
	State    State    `json:"state"`
	// Verdict is the latest verdict, or nil.
	Verdict *Verdict `json:"verdict,omitempty"`
	History []Sample `json:"history,omitempty"`
	// Latest holds the operations that ended most recently, and Slow the ones that took long.
	Latest []Operation `json:"latest,omitempty"`
	Slow   []Operation `json:"slow,omitempty"`
}

// An Identity holds the facts that do not change during a rank's life.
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
	// Flags holds the Sluice flags that the rank was given, and none of the application's.
	Flags string `json:"flags,omitempty"`
	// Warn and Timeout are -wd:warn and -wd:timeout.
	Warn    time.Duration `json:"warn_ns"`
	Timeout time.Duration `json:"timeout_ns"`
	// Exact is set if operations were timed by the real clock instead of the watchdog's ticks, and the bytes of every
	// copy were counted. That is so under -wd:journal DIR.
	Exact bool `json:"exact"`
}

// WriteInterval is the time between two updates of a journal.
const WriteInterval = time.Second

// End returns the time at which the last of the records ends.
func End(records []RankRecord) (end time.Duration) {
	for i := range records {
		end = max(end, records[i].State.At)
	}
	return end
}

// A State describes a rank at one moment.
type State struct {
	At       time.Duration     `json:"at_ns"`
	Snapshot snapshot.Snapshot `json:"snapshot"`
	// Resumed is when the rank's process last continued after being stopped, or 0.
	Resumed time.Duration `json:"resumed_ns,omitempty"`
	// Still is how long the rank has made no progress. Snapshot.Still differs: it is 0 if a link may be the reason.
	Still time.Duration `json:"still_ns"`
	// Failed counts the copies that failed, Paths the completed copies by path, and Slow the slow operations of every
	// kind.
	Failed uint64            `json:"failed"`
	Paths  map[string]uint64 `json:"paths,omitempty"`
	Slow   uint64            `json:"slow"`
	// Buffers is the number of output buffers in use, PeakBuffers the most ever in use, and BufferWaits how often a
	// flow has waited for a buffer.
	Buffers     int    `json:"buffers"`
	PeakBuffers int    `json:"peak_buffers"`
	BufferWaits uint64 `json:"buffer_waits"`

	Traffic []Flow             `json:"traffic,omitempty"`
	Silent  []snapshot.Silence `json:"silent,omitempty"`
	// Incidents holds the latest warnings and verdicts, oldest first.
	Incidents []Incident `json:"incidents,omitempty"`
	// Notices holds the latest notices about the job's links that this rank has printed, oldest first.
	Notices []Notice `json:"notices,omitempty"`
	// Closed is set once the rank has finished Close.
	Closed bool `json:"closed,omitempty"`
}

// A Flow counts the bytes of the completed copies from Src to Dst that were carried out by the rank that keeps this
// record.
type Flow struct {
	Src   int    `json:"src"`
	Dst   int    `json:"dst"`
	Bytes uint64 `json:"bytes"`
}

// An Incident is a warning or a verdict.
type Incident struct {
	At time.Duration `json:"at_ns"`
	// Finder is the rank that printed the incident. Only in that rank's record does a warning get a time in Cleared.
	Finder  int              `json:"finder"`
	Finding snapshot.Finding `json:"finding"`
	Cleared time.Duration    `json:"cleared_ns,omitempty"`
}

// A Notice is a line about a connection that was lost, came back, or is slow.
type Notice struct {
	At   time.Duration `json:"at_ns"`
	Text string        `json:"text"`
}

// A Verdict is a report that the watchdog gave, with its time.
type Verdict struct {
	At     time.Duration    `json:"at_ns"`
	Report *watchdog.Report `json:"report"`
}

// An Announcement is the message in which a rank reports a verdict to "sluice run".
type Announcement struct {
	Identity Identity         `json:"identity"`
	Report   *watchdog.Report `json:"report"`
}

// A Sample has a rank's counts of copies at one moment. Buffers and Waiting are the most output buffers seen in use,
// and the most flows seen waiting for one, since the previous sample.
type Sample struct {
	At        time.Duration `json:"at_ns"`
	Started   uint64        `json:"started"`
	Completed uint64        `json:"completed"`
	Buffers   int           `json:"buffers,omitempty"`
	Waiting   int           `json:"waiting,omitempty"`
}

// An Operation is an operation that has ended. Fields that watchdog.Operation also has mean the same as there.
type Operation struct {
	Kind      string         `json:"kind"`
	Requester int            `json:"requester"`
	Number    uint64         `json:"number"`
	Label     string         `json:"label,omitempty"`
	Site      string         `json:"site,omitempty"`
	Copy      *watchdog.Copy `json:"copy,omitempty"`
	Task      *watchdog.Task `json:"task,omitempty"`
	// TraceID and SpanID identify the span under which the operation was submitted.
	TraceID string        `json:"trace_id,omitempty"`
	SpanID  string        `json:"span_id,omitempty"`
	Began   time.Duration `json:"began_ns"`
	Ended   time.Duration `json:"ended_ns"`
	Path    string        `json:"path,omitempty"`
	Error   string        `json:"error,omitempty"`
}

// Describe converts the operation to the form in which a rank's watchdog would have reported it.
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

// A Row is the summary of a rank that "sluice report" and "sluice status" list, in a table or in JSON.
type Row struct {
	Rank int    `json:"rank"`
	Host string `json:"host"`
	PID  int    `json:"pid"`
	watchdog.State
	Failed     uint64            `json:"failed"`
	Paths      map[string]uint64 `json:"paths,omitempty"`
	MovedBytes uint64            `json:"moved_bytes"`
	Pool       PoolUse           `json:"pool"`
	// StillSeconds is how long the rank has made no progress.
	StillSeconds float64 `json:"still_seconds"`
	// Waits groups the rank's unfinished operations, with the largest group first.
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

// Row summarizes the record.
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

// Waiting describes in one line what the rank waits for. It returns "" if the rank waits for nothing.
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
