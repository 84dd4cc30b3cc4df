package counter

import (
	"fmt"
	"sort"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// This file is the owner's side of signals.

// Accepts returns why this rank would refuse a signal, or nil.
func (t *Table) Accepts(s *Signal) *fault.Error {
	_, _, err := t.fedBy(s.Counter, int(s.Feeder))
	return err
}

// arrive takes a signal whose bytes are visible.
func (t *Table) arrive(s *Signal, amount uint64) *fault.Error {
	c, feeder, err := t.fedBy(s.Counter, int(s.Feeder))
	if err != nil {
		return err
	}
	o := c.orderOf(feeder)
	if c.failure != nil {
		return nil
	}
	amount = o.arrive(s, amount)
	c.Counts[feeder].Store(sum(c.Counts[feeder].Load(), amount))
	c.Total.Store(sum(c.Total.Load(), amount))
	if o.stopped() {
		t.stop(c, o.failure)
	} else {
		t.settle(c)
	}
	return nil
}

func (c *counter) orderOf(feeder int) *order {
	if c.orders[feeder] == nil {
		c.orders[feeder] = new(order)
	}
	return c.orders[feeder]
}

// arriveFailed takes the error that a feeder has sent in place of a signal. A rank that is not a feeder cannot fail the
// counter.
func (t *Table) arriveFailed(s *Signal, err *fault.Error, safe event.ID) {
	c, feeder, refusal := t.fedBy(s.Counter, int(s.Feeder))
	if refusal != nil {
		t.sendGone(int(s.Feeder), s.Counter)
		return
	}
	o := c.orderOf(feeder)
	o.fail(s.Sequence, &event.Failure{Err: err.In(fmt.Sprintf("a signal from rank %d will never come", s.Feeder)), Safe: safe})
	if o.stopped() {
		t.stop(c, o.failure)
	}
}

func readSignalAndAmount(body []byte) (s Signal, amount uint64, _ error) {
	r := wire.NewReader(body)
	s.Read(&r)
	amount = r.Uint64()
	return s, amount, r.End()
}

func (t *Table) onSignal(from *link.Peer, body []byte) error {
	s, amount, err := readSignalAndAmount(body)
	if err != nil || int(s.Feeder) != from.Rank() {
		return wire.ErrMalformed
	}
	t.core.CountReceived(from.Rank())
	_ = t.arrive(&s, amount) // Only a Free can make this fail, and the feeder has then been sent a CounterGone.
	return nil
}

// An emptySink is the sink of a CheckedSignal, which has no payload.
type emptySink struct{}

func (emptySink) Write(p []byte) int { return len(p) }
func (emptySink) Window(int) []byte  { return nil }
func (emptySink) Wrote(int)          {}
func (emptySink) End() error         { return nil }

func (t *Table) onCheckedSignal(from *link.Lane, size int64, head []byte) (link.Sink, error) {
	s, amount, err := readSignalAndAmount(head)
	if err != nil || size != 0 {
		return nil, wire.ErrMalformed
	}
	refusal := t.arrive(&s, amount)
	if refusal != nil {
		from.Reject(from.Incoming(), refusal)
	}
	return emptySink{}, nil
}

func (t *Table) onSignalFailed(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	var s Signal
	s.Read(&r)
	err, safe := wire.ReadError(&r), event.ReadID(&r)
	if r.End() != nil || err == nil || int(s.Feeder) != from.Rank() {
		return wire.ErrMalformed
	}
	t.core.AfterLocalVerdict(err, func() {
		t.core.CountReceived(from.Rank())
		t.arriveFailed(&s, err, safe)
	})
	return nil
}

// An inbox holds the signals in the heads of one peer's items, until the link acknowledges those items. It implements
// link.AckWatcher. The link's credit bounds its length.
type inbox struct {
	table *Table
	// held is in the order of the items' numbers.
	held  fifo.Queue[*heldSignal]
	spare fifo.FreeList[heldSignal]
}

type heldSignal struct {
	Signal
	item uint64
	// The signal arrives only if its source has sent every byte, and this rank has not rejected the item.
	complete, rejected bool
}

// Hold takes the signal in the head of the item that a peer is opening, or returns why the item must be rejected. The
// signal arrives when the item's bytes are visible, if Complete has been called by then and the item was not rejected.
func (t *Table) Hold(from *link.Lane, s *Signal) *fault.Error {
	c, feeder, err := t.fedBy(s.Counter, int(s.Feeder))
	if err != nil {
		return err
	}
	c.orderOf(feeder) // If the counter is freed before the signal arrives, the feeder must still be told.
	in := t.inboxes.Of(from)
	in.table = t
	h := in.spare.Get()
	*h = heldSignal{Signal: *s, item: from.Incoming()}
	in.held.Push(h)
	from.WatchAcks(in)
	return nil
}

// Complete records that a peer has sent all the bytes of an item. It does nothing for an item without a signal.
func (t *Table) Complete(from *link.Lane, item uint64) {
	if h := t.inboxes.Find(from).find(item); h != nil {
		h.complete = true
	}
}

// Arrive takes the signal of a copy that has outlasted its item, once the copy's bytes are visible. The item must not
// have been passed to Complete.
func (t *Table) Arrive(s *Signal) {
	_ = t.arrive(s, 1) // The counter may have been freed since Hold, and then nothing waits for it.
}

func (in *inbox) find(item uint64) *heldSignal {
	if in == nil {
		return nil
	}
	at := sort.Search(in.held.Len(), func(i int) bool { return in.held.At(i).item >= item })
	if at == in.held.Len() || in.held.At(at).item != item {
		return nil
	}
	return in.held.At(at)
}

// Rejected implements link.AckWatcher. It does not fail the counter, because the source may try another path, and
// because the feeder reports every failure.
func (in *inbox) Rejected(item uint64) {
	if h := in.find(item); h != nil {
		h.rejected = true
	}
}

// Acknowledged implements link.AckWatcher.
func (in *inbox) Acknowledged(from *link.Lane, items uint64) {
	for in.held.Len() > 0 && in.held.At(0).item < items {
		h := in.held.Pop()
		if h.complete && !h.rejected {
			_ = in.table.arrive(&h.Signal, 1) // The counter may have been freed since Hold, and then nothing waits for it.
			from.ExpectReply()
		}
		in.spare.Put(h)
	}
	if in.held.Len() == 0 {
		from.WatchAcks(nil)
	}
}
