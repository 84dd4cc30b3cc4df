package link

import (
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
)

// An Entry is the record of the operation that an outgoing item belongs to.
type Entry interface {
	// SetItem records the item's number in the flow to a peer, and reports whether the operation is traced. The number
	// changes if an earlier item is withdrawn.
	SetItem(peer int, number uint64) (traced bool)
	// SetUnwritten records how many bytes of a bulk item have not been written.
	SetUnwritten(bytes int64)
	// TracePack and TraceWrite are called for a traced operation, perhaps many times, before some of the item's bytes
	// are packed and written.
	TracePack()
	TraceWrite()
}

// An IncomingTrace follows an incoming item of a traced operation.
type IncomingTrace interface {
	// Held is called, perhaps many times, if the item has been read but cannot be acknowledged yet.
	Held()
	Rejected(err *fault.Error)
	// Acknowledged is the last call.
	Acknowledged()
}

type tracedItem struct {
	number uint64
	trace  IncomingTrace
}

// Follow attaches a trace to the incoming item. An Opener calls it.
func (l *Lane) Follow(trace IncomingTrace) {
	l.in.traced = append(l.in.traced, tracedItem{l.Incoming(), trace})
}

// traceAcknowledged ends the traces of the items whose number is less than visible.
func (l *Lane) traceAcknowledged(visible uint64) {
	l.in.traced = slices.DeleteFunc(l.in.traced, func(it tracedItem) bool {
		if it.number < visible {
			it.trace.Acknowledged()
			return true
		}
		if it.number < l.in.position.Items {
			it.trace.Held()
		}
		return false
	})
}

func (l *Lane) traceRejected(number uint64, err *fault.Error) {
	for _, it := range l.in.traced {
		if it.number == number {
			it.trace.Rejected(err)
		}
	}
}

// traceWrite records that the buffer's traced items are about to be written.
func (c *packedBuffer) traceWrite() {
	o := &c.lane.out
	for number := max(c.first, o.sent.item); number <= c.last; number++ {
		if it := o.item(number); it.traced {
			it.Entry.TraceWrite()
		}
	}
	c.traced = false
}
