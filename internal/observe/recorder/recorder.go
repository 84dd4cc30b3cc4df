// Package recorder is a rank's flight recorder. It keeps the rank's account in a fixed
// amount of memory, and from the first trouble on, or from the start, has a journal
// written (scribe.go).
//
// No method but Start and Close waits for a disk, a pipe or the data path.
package recorder

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/watchdog"
)

const maxIncidents = 32

// Config describes a Recorder.
type Config struct {
	// Identity.Exact also has the journal written from the start.
	Identity journal.Identity
	// Folder is the job's, or "" if nothing is ever to be written.
	Folder string
	// Filtered says that this rank keeps no journal. It still writes its own verdicts.
	Filtered bool

	Ledger   *ledger.Ledger
	Pool     *link.Pool
	PathName func(code uint8) string
	// Failed is told why nothing more will be written. It is called at most once.
	Failed func(error)
}

// A Recorder is safe for concurrent use.
type Recorder struct {
	config Config

	mu sync.Mutex
	// seen, still and silent are from the watchdog's latest look.
	seen   snapshot.Snapshot
	still  time.Duration
	silent []snapshot.Silence
	// observedAt is when that was, and resumed when the last look after a gap was.
	observedAt, resumed time.Duration

	buffers   int
	history   history
	incidents []journal.Incident
	verdict   *journal.Verdict
	// ending is set by a verdict that ends the job, and so is about to fail all that the
	// ledger shows. final is the first state that was taken after it.
	ending bool
	final  *journal.State
	closed bool
	writer writer
}

// New returns a Recorder that has no goroutine until there is something to write.
func New(config Config) *Recorder {
	if config.Identity.Exact {
		config.Ledger.BeExact()
	}
	return &Recorder{config: config, history: newHistory()}
}

// Start begins the journal, if it is to be written from the start. It waits a moment for
// that, so that a job which is killed in its first steps has left one.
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

// Observe takes what the watchdog has just seen, and keeps it.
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

// resumedBy returns when the process last resumed, which is now if the watchdog has yet to look since.
func (r *Recorder) resumedBy(now time.Duration) time.Duration {
	if now-r.observedAt > snapshot.LongestGap {
		return now
	}
	return r.resumed
}

// Warn records a rank's warning. The channel is closed once that has been written, or
// cannot be.
func (r *Recorder) Warn(finder int, f snapshot.Finding) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	f.Warning = true
	r.addIncident(finder, f)
	return r.flush()
}

func (r *Recorder) addIncident(finder int, f snapshot.Finding) {
	if len(r.incidents) == maxIncidents {
		oldestCleared := slices.IndexFunc(r.incidents, func(i journal.Incident) bool { return i.Cleared != 0 })
		r.incidents = slices.Delete(r.incidents, max(oldestCleared, 0), max(oldestCleared, 0)+1)
	}
	r.incidents = append(r.incidents, journal.Incident{At: r.now(), Finder: finder, Finding: f})
}

// Clear records the end of this rank's warnings of a cause: those of the culprits, or
// without any, all.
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

func findingOf(report *watchdog.Report) snapshot.Finding {
	return snapshot.Finding{Cause: report.Cause, Culprits: report.Culprits, Stalled: time.Duration(report.StalledSeconds * float64(time.Second))}
}

// Mention lists a verdict among the incidents, and keeps the report of the one before it.
// The channel is as Warn's.
func (r *Recorder) Mention(reporter int, report *watchdog.Report) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.addIncident(reporter, findingOf(report))
	return r.flush()
}

// Rule records a verdict, and the state that led to it. The channel is as Warn's.
func (r *Recorder) Rule(reporter int, report *watchdog.Report, ending bool) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.addIncident(reporter, findingOf(report))
	if r.verdict = (&journal.Verdict{At: r.now(), Report: report}); reporter == r.config.Identity.Rank {
		r.writer.report = report
	}
	if r.ending = ending; ending && r.config.Folder != "" {
		// The scribe may be waiting for the disk, and the state will not last.
		go r.RankRecord()
	}
	return r.flush()
}

// pendingOperations is how many operations of each kind of wait a state describes.
const pendingOperations = 4

// Account returns the rank's identity, state and verdict. It reads the whole ledger.
func (r *Recorder) RankRecord() journal.RankRecord {
	r.mu.Lock()
	a, seen, ending := journal.RankRecord{Identity: r.config.Identity, Verdict: r.verdict}, r.seen, r.ending
	now := r.now()
	a.State = journal.State{At: now, Resumed: r.resumedBy(now), Still: r.still, Silent: r.silent, Incidents: slices.Clone(r.incidents), Closed: r.closed}
	r.mu.Unlock()
	if r.fillState(&a.State, seen); ending {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.final = cmp.Or(r.final, new(a.State))
		a.State, a.State.Closed = *r.final, r.closed
	}
	return a
}

// survey adds what the ledger and the pool show now to what the watchdog has seen.
func (r *Recorder) fillState(state *journal.State, seen snapshot.Snapshot) {
	var culprits []int
	for _, i := range state.Incidents {
		if i.Cleared == 0 {
			culprits = append(culprits, i.Finding.Culprits...)
		}
	}
	table := r.config.Ledger
	s := table.Snapshot()
	if s.Pool, s.GPUs, s.ClosedAt = r.config.Pool.Snapshot(), seen.GPUs, seen.ClosedAt; s.Progress == seen.Progress {
		s.Still, s.Idle = seen.Still, seen.Idle
	}
	table.DescribePending(&s, pendingOperations, culprits)
	s.Links = slices.DeleteFunc(s.Links, func(l snapshot.Link) bool { return !l.Awaited && l.Failure == "" })
	pool := r.config.Pool.Stats()
	state.Snapshot, state.Failed, state.Paths = s, table.Copies.Failed.Load(), map[string]uint64{}
	state.Buffers, state.PeakBuffers, state.BufferWaits = pool.InUse, pool.Peak, pool.Waits
	_, _, byPath := table.Copies.Load()
	for code, copies := range byPath {
		if copies > 0 {
			state.Paths[r.config.PathName(uint8(code))] = copies
		}
	}
	table.Traffic.Each(func(src, dst int, bytes uint64) {
		state.Traffic = append(state.Traffic, journal.Flow{Src: src, Dst: dst, Bytes: bytes})
	})
}
