package monitor

import (
	"reflect"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/net/transport"
)

// A queue holds messages in order, and only the latest on each subject. That bounds it
// without losing anything: a newer state, question or answer makes the older one pointless,
// and each verdict is a subject of its own (see relay.go).
type queue []message

// A subject is the first field of a message that is set, and the slot of a verdict.
type subject struct{ field, slot int }

func (msg *message) subject() subject {
	fields, field := reflect.ValueOf(msg).Elem(), 0
	for field < fields.NumField() && fields.Field(field).IsZero() {
		field++
	}
	return subject{field: field, slot: msg.slot}
}

func (q *queue) put(msg message) {
	about := msg.subject()
	for i := range *q {
		old := &(*q)[i]
		if old.slot != about.slot || old.subject() != about {
			continue
		}
		// Answers are made on goroutines of their own, so an outdated one can come last.
		if msg.Testimony != nil && msg.Testimony.Inquiry < old.Testimony.Inquiry {
			return
		}
		*q = slices.Delete(*q, i, i+1)
		break
	}
	*q = append(*q, msg)
}

// An outbox holds what a line has yet to write. Any goroutine may use it.
type outbox struct {
	// changed wakes the line's writer.
	changed transport.Bell

	mu      sync.Mutex
	waiting queue
	// written, if it is set, is closed by the writer once waiting has left.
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
