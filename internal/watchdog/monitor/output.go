package monitor

import (
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
)

// A queue holds messages in order, but only the latest of each kind. That bounds it without losing
// anything: a newer state, query or answer makes the older one pointless, and each verdict and
// each link has a slot of its own (see relay.go and links.go).
type queue []message

// kind returns the index of the first field that is set.
func (msg *message) kind() int {
	fields, field := reflect.ValueOf(msg).Elem(), 0
	for field < fields.NumField() && fields.Field(field).IsZero() {
		field++
	}
	return field
}

func (q *queue) put(msg message) {
	kind := msg.kind()
	for i := range *q {
		old := &(*q)[i]
		if old.slot != msg.slot || old.kind() != kind {
			continue
		}
		// Answers are made on goroutines of their own, so an outdated one can come last.
		if msg.Answer != nil && msg.Answer.Inquiry < old.Answer.Inquiry {
			return
		}
		*q = slices.Delete(*q, i, i+1)
		break
	}
	*q = append(*q, msg)
}

// An outbox holds the messages that a conn has yet to write. Any goroutine may use it.
type outbox struct {
	// changed wakes the conn's writer.
	changed transport.Bell

	mu      sync.Mutex
	waiting queue
	// written, if it is set, is closed by the writer once it has written the waiting messages.
	written chan struct{}
}

func (o *outbox) put(msg message) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.waiting.put(msg)
	o.changed.Ring()
}

// flush returns a write that is done once every message so far has been written.
func (c *conn) flush() write {
	o := &c.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.written == nil {
		o.written = make(chan struct{})
	}
	o.changed.Ring()
	return write{done: o.written, failed: c.done}
}

// take empties the outbox. The caller closes written, unless it is nil, after the last write.
func (o *outbox) take() (batch queue, written chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	batch, written = o.waiting, o.written
	o.waiting, o.written = nil, nil
	return batch, written
}

// A callQueue runs functions that may block, in order, on a goroutine of its own.
type callQueue struct {
	calls chan func()
	// The close method closes closing, and the goroutine closes ended when it returns.
	closing, ended chan struct{}
}

func newCallQueue(capacity int) callQueue {
	q := callQueue{calls: make(chan func(), capacity), closing: make(chan struct{}), ended: make(chan struct{})}
	go func() {
		defer close(q.ended)
		for {
			select {
			case call := <-q.calls:
				call()
			case <-q.closing:
				if len(q.calls) == 0 {
					return
				}
			}
		}
	}()
	return q
}

// add never waits: it drops f if the queue is full. The channel is closed once f has run or been dropped.
func (q callQueue) add(f func()) <-chan struct{} {
	done := make(chan struct{})
	select {
	case q.calls <- func() { f(); close(done) }:
	default:
		close(done)
	}
	return done
}

// close waits for the queued functions, but no longer than the timeout.
func (q callQueue) close(timeout time.Duration) {
	close(q.closing)
	awaitWrites(timeout, write{done: q.ended})
}

// A write stands for some output, which has ended once either channel is closed. failed may be nil.
type write struct{ done, failed <-chan struct{} }

// awaitWrites returns once every write has ended, or after the timeout. It counts the time in short
// steps, so that a period in which the process did not run costs only one step.
func awaitWrites(timeout time.Duration, writes ...write) {
	const step = 20 * time.Millisecond
	ticker := time.NewTicker(step)
	defer ticker.Stop()
	for len(writes) > 0 && timeout > 0 {
		select {
		case <-writes[0].done:
			writes = writes[1:]
		case <-writes[0].failed:
			writes = writes[1:]
		case <-ticker.C:
			timeout -= step
		}
	}
}
