package monitor

import (
	"reflect"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/net/transport"
)

// A queue holds messages in order, but only the latest of each kind. That bounds it without losing
// anything: a newer state, query or answer makes the older one pointless, and each verdict has a
// slot of its own (see relay.go).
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

// flushed returns a channel that is closed once every message so far has been written.
func (o *outbox) flushed() <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.written == nil {
		o.written = make(chan struct{})
	}
	o.changed.Ring()
	return o.written
}

// take empties the outbox. The caller closes written, unless it is nil, after the last write.
func (o *outbox) take() (batch queue, written chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	batch, written = o.waiting, o.written
	o.waiting, o.written = nil, nil
	return batch, written
}
