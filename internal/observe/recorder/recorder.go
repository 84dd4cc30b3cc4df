// Package recorder is a rank's flight recorder. It keeps the rank's account in a fixed
// amount of memory, and from the first trouble on, or from the start, has a journal
// written (scribe.go).
//
// No method but Start and Close waits for a disk, a pipe or the data path.
package recorder

import (
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/netbuf"
	"github.com/sluice/sluice/watchdog"
)

const keptIncidents = 32

// Config describes a Recorder.
type Config struct {
	// Identity.Exact also has the journal written from the start.
	Identity journal.Identity
	// Folder is the job's, or "" if nothing is ever to be written.
	Folder string
	// Filtered says that this rank keeps no journal. It still writes its own verdicts.
	Filtered bool

	Ledger   *ledger.Ledger
	Pool     *netbuf.Pool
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
	// lookedAt is when that was, and resumed when the last look after a gap was.
	lookedAt, resumed time.Duration

	buffers   int
	history   history
	incidents []journal.Incident
	verdict   *journal.Verdict
	// ending is set by a verdict that ends the job, and so is about to fail all that the
	// ledger shows. final is the first state that was taken after it.
	ending bool
	final  *journal.State
	closed bool
	scribe scribe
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
	case <-time.After(startTime):
	}
}

// Folder returns the job's folder, or "" if this rank cannot write there.
func (r *Recorder) Folder() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.scribe.failed {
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
	r.lookedAt, r.resumed = now, r.resumedBy(now)
	r.history.add(journal.Sample{At: now, Started: s.Started, Completed: s.Completed, Buffers: r.buffers, Waiting: s.Pool.Waiting})
}

// resumedBy returns when the process last resumed, which is now if the watchdog has yet to look since.
func (r *Recorder) resumedBy(now time.Duration) time.Duration {
	if now-r.lookedAt > snapshot.LongestGap {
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
	r.note(finder, f)
	return r.flush()
}

func (r *Recorder) note(finder int, f snapshot.Finding) {
	if len(r.incidents) == keptIncidents {
		over := slices.IndexFunc(r.incidents, func(i journal.Incident) bool { return i.Cleared != 0 })
		r.incidents = slices.Delete(r.incidents, max(over, 0), max(over, 0)+1)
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
	r.note(reporter, findingOf(report))
	return r.flush()
}

// Rule records a verdict, and the state that led to it. The channel is as Warn's.
func (r *Recorder) Rule(reporter int, report *watchdog.Report, ending bool) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.note(reporter, findingOf(report))
	if r.verdict = (&journal.Verdict{At: r.now(), Report: report}); reporter == r.config.Identity.Rank {
		r.scribe.report = report
	}
	if r.ending = ending; ending && r.config.Folder != "" {
		// The scribe may be waiting for the disk, and the state will not last.
		go r.Account()
	}
	return r.flush()
}
