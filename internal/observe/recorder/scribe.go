package recorder

import (
	"errors"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/watchdog"
)

const (
	// These are how long Start and Close wait for the disk, and Close after a verdict.
	startTime   = 500 * time.Millisecond
	closeTime   = 5 * time.Second
	hurriedTime = 1500 * time.Millisecond
)

// A scribe is the goroutine that writes the journal. The Recorder's mutex guards it.
type scribe struct {
	// wake is nil until it has started, and it closes ended.
	wake, ended chan struct{}
	failed      bool
	failure     sync.Once
	// next is closed after the next write that has not begun.
	next chan struct{}
	// report is this rank's own verdict, until it has been written.
	report *watchdog.Report
}

// flush returns a channel that is closed once the account as it is now has been written,
// or cannot be. The caller holds the mutex.
func (r *Recorder) flush() <-chan struct{} {
	s := &r.scribe
	if r.config.Folder == "" || s.failed || r.closed || r.config.Filtered && s.report == nil {
		never := make(chan struct{})
		close(never)
		return never
	}
	if s.wake == nil {
		s.wake, s.ended, s.next = make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
		go r.run()
	}
	s.rouse()
	return s.next
}

func (s *scribe) rouse() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// run writes until Close, or until that fails.
func (r *Recorder) run() {
	s := &r.scribe
	defer close(s.ended)
	// Whatever ends this has stopped flush from handing the channel out.
	defer func() { close(s.next) }()
	w := journal.NewWriter(r.config.Folder, r.config.Identity)
	ticker := time.NewTicker(journal.WriteInterval)
	defer ticker.Stop()
	for written, closed := (marks{}), false; !closed; {
		select {
		case <-s.wake:
		case <-ticker.C:
		}
		r.mu.Lock()
		u, done := journal.Update{Report: s.report}, s.next
		s.report, s.next, closed = nil, make(chan struct{}), r.closed
		r.mu.Unlock()
		if !r.config.Filtered {
			r.gather(&u, &written)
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
	r.scribe.failed = true
	r.mu.Unlock()
	r.scribe.failure.Do(func() { r.config.Failed(err) })
}

// Close writes the last state, if a journal has been begun. It gives up on a disk that
// hangs, and leaves the writing goroutine blocked in it.
func (r *Recorder) Close() {
	r.mu.Lock()
	r.closed = true
	r.scribe.rouse()
	ended, patience := r.scribe.ended, closeTime
	if r.verdict != nil {
		patience = hurriedTime
	}
	r.mu.Unlock()
	if ended == nil {
		return
	}
	select {
	case <-ended:
	case <-time.After(patience):
		if patience == closeTime {
			r.fail(errors.New("the disk has not answered for " + closeTime.String()))
		}
	}
}
