package recorder

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/watchdog"
)

const (
	// These limit the wait for the disk in Start, in Close, and in a Close that follows a verdict.
	startTimeout        = 500 * time.Millisecond
	closeTimeout        = 5 * time.Second
	verdictCloseTimeout = 1500 * time.Millisecond
)

// A writer holds the state of the goroutine that writes the journal. The Recorder's mutex guards it.
type writer struct {
	// wake and ended are nil until the goroutine has started. The goroutine closes ended when it returns.
	wake, ended chan struct{}
	failed      bool
	failOnce    sync.Once
	// next is closed when the next write to begin has finished.
	next chan struct{}
	// report is a verdict that this rank reported, until it has been written to report.json.
	report *watchdog.Report
}

// flush asks for a write. It returns a channel that is closed once the rank's current record has been written, or
// cannot be. The caller holds the mutex.
func (r *Recorder) flush() <-chan struct{} {
	s := &r.writer
	if r.config.Folder == "" || s.failed || r.closed || r.config.Filtered && s.report == nil {
		done := make(chan struct{})
		close(done)
		return done
	}
	if s.wake == nil {
		s.wake, s.ended, s.next = make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
		go r.run()
	}
	s.wakeUp()
	return s.next
}

func (s *writer) wakeUp() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// run writes an update every second and on each flush, until Close or until a write fails.
func (r *Recorder) run() {
	s := &r.writer
	defer close(s.ended)
	// By the time run returns, closed or failed is set, so flush no longer hands out next.
	defer func() { close(s.next) }()
	w := journal.NewWriter(r.config.Folder, r.config.Identity)
	ticker := time.NewTicker(journal.WriteInterval)
	defer ticker.Stop()
	var written writeProgress
	for closed := false; !closed; {
		select {
		case <-s.wake:
		case <-ticker.C:
		}
		r.mu.Lock()
		u, done := journal.Update{Report: s.report}, s.next
		s.report, s.next = nil, make(chan struct{})
		closed = r.closed
		r.mu.Unlock()
		if !r.config.Filtered {
			r.addChanges(&u, &written)
		}
		err := w.Write(u)
		if err != nil {
			r.fail(err)
			closed = true
		}
		close(done)
	}
}

func (r *Recorder) fail(err error) {
	r.mu.Lock()
	r.writer.failed = true
	r.mu.Unlock()
	r.writer.failOnce.Do(func() { r.config.Failed(err) })
}

// Close writes the final state, if a journal has been begun. If the disk hangs, Close gives up and leaves the writing
// goroutine blocked.
func (r *Recorder) Close() {
	r.mu.Lock()
	r.closed = true
	r.writer.wakeUp()
	ended, timeout := r.writer.ended, closeTimeout
	if r.verdict != nil {
		timeout = verdictCloseTimeout
	}
	r.mu.Unlock()
	if ended == nil {
		return
	}
	select {
	case <-ended:
	case <-time.After(timeout):
		if timeout == closeTimeout {
			r.fail(errors.New("the disk has not answered for " + closeTimeout.String()))
		}
	}
}

const (
	batchOperations = 128 // The slow operations in one record.
	maxTextBytes    = 256 // The limit on a label or an error text.
)

// writeProgress says how much of the rank's record is already in the journal.
type writeProgress struct {
	history     time.Duration
	verdict     *journal.Verdict
	quick, slow uint64
	// batch holds the slow operations of the last batch, which is not yet full. batches counts the full ones.
	batch   []journal.Operation
	batches int
}

// addChanges adds to an update whatever has changed since the previous update.
func (r *Recorder) addChanges(u *journal.Update, written *writeProgress) {
	a := r.RankRecord()
	r.mu.Lock()
	if at := r.history.latest(); at != written.history {
		u.History, written.history = slices.Clone(r.history.samples), at
	}
	r.mu.Unlock()
	if a.Verdict != written.verdict {
		u.Verdict, written.verdict = a.Verdict, a.Verdict
	}
	if quick := r.config.Ledger.Past(false, 0); len(quick) > 0 && quick[len(quick)-1].Serial != written.quick {
		written.quick = quick[len(quick)-1].Serial
		u.Latest = make([]journal.Operation, len(quick))
		for i := range quick {
			u.Latest[i] = r.operation(&quick[i])
		}
	}
	u.Slow = map[int][]journal.Operation{}
	for _, op := range r.config.Ledger.Past(true, written.slow) {
		written.slow = op.Serial
		written.batch = append(written.batch, r.operation(&op))
		u.Slow[written.batches] = written.batch
		if len(written.batch) == batchOperations {
			written.batch, written.batches = nil, written.batches+1
		}
	}
	a.State.Slow = written.slow
	u.State = &a.State
}

func (r *Recorder) operation(e *ledger.Ended) journal.Operation {
	began := r.config.Identity.Began
	op := journal.Operation{
		Kind: e.Kind, Requester: e.Requester, Number: e.Number, Label: shorten(e.Label), Site: e.Site, Copy: e.Copy, Task: e.Task,
		TraceID: e.TraceID, Began: e.Began.Sub(began), Ended: e.Ended.Sub(began),
	}
	if e.Span.ID.IsValid() {
		op.SpanID = e.Span.ID.String()
	}
	if e.Err != nil {
		op.Error = shorten(e.Err.Error())
	} else if e.Path != 0 {
		op.Path = e.Path.String()
	}
	return op
}

func shorten(text string) string {
	if len(text) <= maxTextBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxTextBytes], "") + "…"
}
