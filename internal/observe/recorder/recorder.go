// Package recorder is a rank's flight recorder. It keeps the rank's record in a fixed amount of memory (recorder.go),
// including samples that span the whole run (history.go). From the first warning or verdict, or from the start under
// -wd:journal, a goroutine writes that record to the rank's journal (writer.go).
//
// Only Start and Close ever wait for a disk, a pipe or the data path.
package recorder

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/watchdog"
)

const (
	maxIncidents = 32
	maxNotices   = 16
)

// Config describes a Recorder.
type Config struct {
	// If Identity.Exact is set, the journal is written from the start.
	Identity journal.Identity
	// Folder is the job's folder, or "" if nothing is ever to be written.
	Folder string
	// Filtered is set if -wd:diagnose leaves this rank out. It then keeps no journal, but still writes report.json for
	// its own verdicts.
	Filtered bool

	Ledger *ledger.Ledger
	Pool   *link.Pool
	// Failed is called at most once, with the error that has stopped the recording.
	Failed func(error)
}

// A Recorder is a rank's flight recorder. It is safe for concurrent use.
type Recorder struct {
	config Config

	mu sync.Mutex
	// seen, still and silent are the arguments of the latest Observe.
	seen   snapshot.Snapshot
	still  time.Duration
	silent []snapshot.Silence
	// observedAt is the time of that call, and resumed is when the process last continued after being stopped.
	observedAt, resumed time.Duration

	buffers   int
	history   history
	incidents []journal.Incident
	notices   []journal.Notice
	verdict   *journal.Verdict
	// ending is set by a verdict that ends the job, and is therefore about to fail every operation in the ledger. final
	// is the first state taken after that verdict, and the journal keeps it from then on.
	ending bool
	final  *journal.State
	closed bool
	writer writer
}

// New returns a Recorder. It starts no goroutine until there is something to write.
func New(config Config) *Recorder {
	if config.Identity.Exact {
		config.Ledger.BeExact()
	}
	return &Recorder{config: config, history: newHistory()}
}

// Start begins the journal, if it is to be written from the start. It waits briefly for the first write, so that a job
// that is killed in its first steps still leaves a journal.
func (r *Recorder) Start() {
	if !r.config.Identity.Exact {
		return
	}
	r.mu.Lock()
	written := r.flush()
	r.mu.Unlock()
	select {
	case <-written:
	case <-time.After(startTimeout):
	}
}

// Folder returns the job's folder, or "" if this rank cannot write there.
func (r *Recorder) Folder() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.writer.failed {
		return ""
	}
	return r.config.Folder
}

func (r *Recorder) now() time.Duration { return time.Since(r.config.Identity.Began) }

// Observe records the watchdog's latest sample: the rank's state, its time without progress, and its silent peers.
func (r *Recorder) Observe(s snapshot.Snapshot, still time.Duration, silent []snapshot.Silence) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.buffers > 0 || s.Pool.Grants != r.seen.Pool.Grants {
		r.buffers = r.config.Pool.Stats().InUse
	}
	now := r.now()
	r.seen, r.still, r.silent = s, still, silent
	r.observedAt, r.resumed = now, r.resumedBy(now)
	r.history.add(journal.Sample{At: now, Started: s.Started, Completed: s.Completed, Buffers: r.buffers, Waiting: s.Pool.Waiting})
}

// resumedBy returns when the process last continued after being stopped. A long gap since the watchdog's latest sample
// means that it has only just continued.
func (r *Recorder) resumedBy(now time.Duration) time.Duration {
	if now-r.observedAt > snapshot.LongestGap {
		return now
	}
	return r.resumed
}

// Warn records a warning. finder is the rank that printed it. The channel is closed once the warning has been written,
// or once it is clear that it cannot be.
func (r *Recorder) Warn(finder int, f snapshot.Finding) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	f.Warning = true
	r.addIncident(finder, f)
	return r.flush()
}

// addIncident appends an incident. If the list is full, it drops the oldest cleared incident, or else the oldest.
func (r *Recorder) addIncident(finder int, f snapshot.Finding) {
	if len(r.incidents) == maxIncidents {
		drop := max(slices.IndexFunc(r.incidents, func(i journal.Incident) bool { return i.Cleared != 0 }), 0)
		r.incidents = slices.Delete(r.incidents, drop, drop+1)
	}
	r.incidents = append(r.incidents, journal.Incident{At: r.now(), Finder: finder, Finding: f})
}

// Clear records the end of this rank's warnings about a cause and its culprits. If culprits is nil, it clears all this
// rank's warnings about the cause.
func (r *Recorder) Clear(cause watchdog.Cause, culprits []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for at := range r.incidents {
		i := &r.incidents[at]
		if f := i.Finding; f.Warning && i.Finder == r.config.Identity.Rank && i.Cleared == 0 &&
			f.Cause == cause && (culprits == nil || slices.Equal(f.Culprits, culprits)) {
			i.Cleared = r.now()
		}
	}
	r.flush()
}

// Notice records a line about the job's links. A job whose links heal needs no journal, so this does not begin one.
func (r *Recorder) Notice(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.notices) == maxNotices {
		r.notices = slices.Delete(r.notices, 0, 1)
	}
	r.notices = append(r.notices, journal.Notice{At: r.now(), Text: text})
}

func findingOf(report *watchdog.Report) snapshot.Finding {
	return snapshot.Finding{Cause: report.Cause, Culprits: report.Culprits, Stalled: time.Duration(report.StalledSeconds * float64(time.Second))}
}

// RecordFollowUp records a verdict that only follows from an earlier one. It adds an incident, but keeps the earlier
// verdict's report. The channel is as for Warn.
func (r *Recorder) RecordFollowUp(reporter int, report *watchdog.Report) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.addIncident(reporter, findingOf(report))
	return r.flush()
}

// RecordVerdict records a verdict, and the state that led to it. The channel is as for Warn.
func (r *Recorder) RecordVerdict(reporter int, report *watchdog.Report, ending bool) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.addIncident(reporter, findingOf(report))
	r.verdict = &journal.Verdict{At: r.now(), Report: report}
	if reporter == r.config.Identity.Rank {
		r.writer.report = report
	}
	r.ending = ending
	if ending && r.config.Folder != "" {
		// Capture the final state now. The writer may be waiting for the disk, and the operations are about to fail.
		go r.RankRecord()
	}
	return r.flush()
}

// pendingOperations is how many operations a state describes for each kind of wait.
const pendingOperations = 4

// RankRecord returns the rank's identity, state and latest verdict. It reads the whole ledger.
func (r *Recorder) RankRecord() journal.RankRecord {
	r.mu.Lock()
	a := journal.RankRecord{Identity: r.config.Identity, Verdict: r.verdict}
	seen, ending := r.seen, r.ending
	now := r.now()
	a.State = journal.State{At: now, Resumed: r.resumedBy(now), Still: r.still, Silent: r.silent, Closed: r.closed}
	a.State.Incidents, a.State.Notices = slices.Clone(r.incidents), slices.Clone(r.notices)
	r.mu.Unlock()
	r.fillState(&a.State, seen)
	if ending {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.final = cmp.Or(r.final, new(a.State))
		a.State = *r.final
		a.State.Closed = r.closed
	}
	return a
}

// fillState fills in a state from the ledger and the pool as they are now, and from the watchdog's latest sample.
func (r *Recorder) fillState(state *journal.State, seen snapshot.Snapshot) {
	var culprits []int
	for _, i := range state.Incidents {
		if i.Cleared == 0 {
			culprits = append(culprits, i.Finding.Culprits...)
		}
	}
	table := r.config.Ledger
	s := table.Snapshot()
	s.Pool, s.GPUs, s.ClosedAt = r.config.Pool.Snapshot(), seen.GPUs, seen.ClosedAt
	if s.Progress == seen.Progress {
		s.Still, s.Idle = seen.Still, seen.Idle
	}
	table.DescribePending(&s, pendingOperations, culprits, "")
	s.Links = linksWorthKeeping(s.Links)
	pool := r.config.Pool.Stats()
	state.Snapshot = s
	state.Failed = table.Copies.Failed.Load()
	state.Buffers, state.PeakBuffers, state.BufferWaits = pool.InUse, pool.Peak, pool.Waits
	state.Paths = map[string]uint64{}
	_, _, byPath := table.Copies.Load()
	for code, copies := range byPath {
		if copies > 0 {
			state.Paths[region.Path(code).String()] = copies
		}
	}
	table.Traffic.Each(func(src, dst int, bytes uint64) {
		state.Traffic = append(state.Traffic, journal.Flow{Src: src, Dst: dst, Bytes: bytes})
	})
}

// linksWorthKeeping returns the links that are awaited or in trouble, with only those lanes that may explain a stall.
func linksWorthKeeping(links []snapshot.Link) (kept []snapshot.Link) {
	for _, l := range links {
		l.Lanes = slices.DeleteFunc(l.Lanes, func(lane snapshot.Lane) bool { return !lane.Reconnecting && !lane.Working && lane.Fruitless == 0 })
		if len(l.Lanes) == 0 {
			l.Lanes = nil
		}
		if l.Awaited || l.Failure != "" || l.Lanes != nil {
			kept = append(kept, l)
		}
	}
	return kept
}
