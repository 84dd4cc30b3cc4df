package rdma

import (
	"cmp"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A write is the source's side of a copy. It implements link.Source. It finishes once the link is done with its item,
// the destination has released its memory, and it has no unfinished put.
type write struct {
	datapath.Outgoing
	copier            *Copier
	queue             *writeQueue
	inCopier, inQueue fifo.Link[*write]
	source            use
	// These come from the Grant. key is the remote key of the destination's allocation, starting at keyOffset.
	granted   bool
	number    uint64
	key       []byte
	keyOffset int64
	// next is the first position that is in no put yet, and puts counts the unfinished ones.
	next int64
	puts int
	// sentLast is set once the last Written has been posted.
	sentLast bool
	// released is set by the last Outcome, or once it is clear that none will come.
	itemFinished, released bool
	// err is the first failure. interrupted is set if the write has lost its connection.
	err         *fault.Error
	interrupted bool
}

// Start asks a copy's destination for a grant. It calls Replan if its memory has recently been refused, or if the
// link has lost its RDMA writes.
func (k *Copier) Start(c *datapath.Copy) {
	if k.impossible[c.Memories()] || k.env.Node.Peer(c.Dst.Rank()).LostRDMA() {
		c.Owner.Replan()
		return
	}
	switch refusal := k.recentRefusal(c); {
	case refusal != nil:
		k.logFallback(c, refusal)
		c.Owner.Replan()
	case c.From.MayFault():
		k.host.TouchCopy(c, 0, c.Bytes, func(err *fault.Error) {
			if err != nil {
				c.Owner.Finish(err)
			} else {
				k.reserve(c)
			}
		})
	default:
		k.reserve(c)
	}
}

func (k *Copier) reserve(c *datapath.Copy) {
	rank := c.Dst.Rank()
	if k.queues[rank] == nil {
		k.queues[rank] = &writeQueue{acknowledged: map[uint64]*write{}}
	}
	w := k.spareWrites.Get()
	*w = write{copier: k, queue: k.queues[rank], key: w.key[:0]}
	k.writes.Push(&w.inCopier, w)
	w.source = use{user: w, end: c.Src, allocationBytes: c.From.Bytes}
	k.acquire(&w.source)
	if c.InvolvesGPU() {
		k.env.Ledger.Link(rank).GPUPuts.Add(1)
	}
	c.Entry.Unwritten.Store(c.Bytes)
	w.Item.Source = w
	w.Send(k.env, c, wire.Reserve)
	c.Stopper = w
}

// writeOf returns the write that a peer names by the number of its item, or nil.
func (k *Copier) writeOf(to *link.Peer, number uint64) *write {
	if item := to.Sent(number); item != nil {
		w, _ := item.Source.(*write)
		return w
	}
	if q := k.queues[to.Rank()]; q != nil {
		return q.acknowledged[number]
	}
	return nil
}

func (k *Copier) onGrant(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	number, keyOffset, key := r.Uint64(), r.Int64(), r.Bytes(r.Len())
	w := k.writeOf(from, number)
	if r.End() != nil || w == nil || w.granted || w.released {
		return wire.ErrMalformed
	}
	w.granted, w.number, w.keyOffset, w.key = true, number, keyOffset, append(w.key, key...)
	if err := from.CanPut(w.Copy.InvolvesGPU()); err != nil {
		w.err = cmp.Or(w.err, k.env.LastingRefusal(err))
	}
	if w.err != nil {
		w.report(0, 0)
		return nil
	}
	w.queue.classOf(w).Push(&w.inQueue, w)
	w.queue.proceed()
	return nil
}

func (w *write) onSettled() { w.queue.proceed() }

// Stop ends the write with err, once its puts have finished and the destination has released its memory.
func (w *write) Stop(err *fault.Error) {
	if !w.itemFinished {
		w.Outgoing.Stop(err)
	}
	w.fail(err)
	w.queue.proceed()
}

// fail records an error, and keeps the write from issuing more puts.
func (w *write) fail(err *fault.Error) {
	w.err = cmp.Or(w.err, err)
	if w.inQueue.Listed() {
		w.queue.classOf(w).Remove(&w.inQueue)
		w.report(0, 0)
	}
}

// report sends a Written, if a put has made some bytes visible or the write has issued and finished its last.
func (w *write) report(over link.Connection, bytes int64) {
	w.sentLast = !w.inQueue.Listed() && w.puts == 0
	if w.sentLast || bytes > 0 {
		// The destination counts the signal only if the write has not been cut short.
		complete := w.sentLast && w.err == nil && w.Copy.From.Intact()
		b := w.copier.env.Node.Body().Uint64(w.number).Uint64(uint64(over)).Int64(bytes)
		w.Peer.Post(wire.Written, b.Bool(w.sentLast).Bool(complete))
	}
}

func (k *Copier) onOutcome(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	number, released, err := r.Uint64(), r.Bool(), wire.ReadError(&r)
	w := k.writeOf(from, number)
	if r.End() != nil || w == nil || w.released {
		return wire.ErrMalformed
	}
	// Only an error can end a write before its last Written, and the memory is released that early only without a Grant.
	if !w.sentLast && (err == nil || released && w.granted) {
		return wire.ErrMalformed
	}
	w.released = released
	if err != nil {
		w.fail(err)
		w.queue.proceed()
	}
	w.finishIfEnded()
	return nil
}

// Pack and Span are never called, because the item has no payload.
func (*write) Pack([]byte, int64) {}
func (*write) Span(int64) []byte  { return nil }

// Finished implements link.Source.
func (w *write) Finished(err *fault.Error) {
	w.itemFinished = true
	if err != nil {
		w.fail(err)
	}
	switch it := &w.Item; {
	case it.InDoubt:
		w.abandon()
	case it.Arrived && !it.Rejected && !w.released:
		w.queue.acknowledged[it.Number()] = w
	default:
		w.released = true
	}
	w.finishIfEnded()
}

// abandon stops waiting for a destination whose link has closed. Any puts that are still running end soon.
func (w *write) abandon() {
	if w.err != nil && (w.err.Code == fault.Unshared || w.err.Code == fault.NeverShared) {
		w.err = nil // There is no other path to take.
	}
	w.fail(w.Peer.DropError())
	w.released, w.Item.InDoubt = true, !w.copier.env.Node.Closed()
}

// abandonWrites ends the writes that wait for an Outcome over a closed link.
func (k *Copier) abandonWrites() {
	for _, w := range k.writes.Values() {
		if w.inCopier.Listed() && w.itemFinished && !w.released && w.Peer.Dropped() {
			w.abandon()
			w.finishIfEnded()
		}
	}
}

func (w *write) finishIfEnded() {
	if w.itemFinished && w.released && w.puts == 0 {
		w.finish()
	}
}

func (w *write) finish() {
	k, c, sourceErr := w.copier, w.Copy, w.source.err
	k.writes.Remove(&w.inCopier)
	if number := w.Item.Number(); w.queue.acknowledged[number] == w {
		delete(w.queue.acknowledged, number)
	}
	k.release(&w.source)
	c.Entry.Unwritten.Store(0)
	if c.InvolvesGPU() {
		k.env.Ledger.Link(c.Dst.Rank()).GPUPuts.Add(-1)
	}
	if w.err == nil {
		dst := rangeOf(&c.Dst)
		k.refusals.succeeded(dst, dst.allocation())
	}
	w.FinishOrReplan(w.err, func(reason *fault.Error) {
		// The watchdog reports a lost connection.
		if !w.interrupted && !w.Peer.LostRDMA() {
			k.recordRefusal(c, reason, sourceErr)
		}
	})
	k.spareWrites.Put(w)
}
