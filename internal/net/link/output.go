package link

import (
	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/netbuf"
)

// An item passes through these stages:
//
//  1. Send queues it.
//  2. gather (pack.go) packs it into an output buffer, or points at its source.
//  3. writeOutput (write.go) writes it.
//  4. acknowledge finishes it, when the peer returns its credit.

// burstBytes is how much output may be queued before it is written without waiting for a poll. It is large enough to
// spread the cost of a system call, and small enough that the peer can work in parallel.
const burstBytes = 2 * packetBytes

// A cursor is a position in the encoding of an item.
type cursor struct {
	item     uint64
	position int64
}

// output is the flow of items to one peer. They are sent in order, except for those that yield.
//
// Invariant: acknowledged <= sent <= packed, and buffers holds exactly the bytes between sent and packed.
type output struct {
	// items holds the unfinished items. Their numbers start at acknowledged. window limits how many have credit.
	items        fifo.Queue[*Item]
	acknowledged uint64
	window       int
	sent, packed cursor
	// queuedBytes counts the bytes queued since the last write.
	queuedBytes int64

	flow    *netbuf.Flow
	buffers fifo.Queue[*packedBuffer]
	// filling counts the buffers that an AsyncPacker is still filling.
	filling int
	// starved is set while the flow waits for a buffer.
	starved bool

	// hasFailedItems stops the flow until removeFailedItems has run.
	hasFailedItems bool
	dropped        *fault.Error
	// unflushed is set while the connection may be buffering bytes, and so needs another Write.
	unflushed bool
	// mayFault is set if the parts from the last call of gather point at memory that may fault.
	mayFault bool
}

// item returns the item with a number, or nil if there is none or it has no credit yet.
func (o *output) item(number uint64) *Item {
	if i := int(number - o.acknowledged); i < min(o.items.Len(), o.window) {
		return o.items.At(i)
	}
	return nil
}

// prefetch prefetches the items that follow the i-th, if the rank has more items than fit in the cache.
func (p *Peer) prefetch(i int) {
	items := &p.out.items
	if p.node.items > cpu.ManyOperations && i+cpu.PrefetchAhead < items.Len() {
		ahead := func(n int) *Item { return items.At(min(i+n*cpu.PrefetchAhead, items.Len()-1)) }
		cpu.PrefetchStages(ahead(1).Source, ahead(2).Source, ahead(3))
	}
}

// Send queues an item, whose kind must be of class Data. The first item to an idle peer is written by the next Flush.
// Later ones are batched, and written at the next poll or once they amount to burstBytes.
func (p *Peer) Send(kind wire.Kind, head []byte, it *Item) {
	o := &p.out
	p.noteReply()
	it.prepare(kind, head)
	p.setNumber(it, o.acknowledged+uint64(o.items.Len()))
	p.node.items++
	o.items.Push(it)
	if last := o.items.Len() - 1; last > 0 && o.items.At(last-1).Yields && !it.Yields && it.Size < DirectBytes {
		p.overtake(it)
	}
	if o.items.Len() > o.window {
		p.node.config.CreditStalls.Add(1)
	}
	o.queuedBytes += it.encodedBytes
	o.hasFailedItems = o.hasFailedItems || o.dropped != nil
	p.connect()
	// Write now if another item of this size would need a packet beyond burstBytes. Very large items wait for the poll:
	// writing them here would take so long that the poller would wake and compete with the submitter.
	enough := o.queuedBytes+it.encodedBytes > burstBytes && (!it.Direct || it.Size < wire.FragmentBytes)
	if o.items.Len() == 1 || enough || !p.node.config.Batch {
		p.markUrgent()
	} else {
		p.markActive()
	}
}

// overtake moves the last item ahead of those that yield to it.
func (p *Peer) overtake(it *Item) {
	o := &p.out
	for i := o.items.Len() - 1; i > 0; i-- {
		ahead := o.items.At(i - 1)
		begun := ahead.number < o.packed.item || ahead.number == o.packed.item && o.packed.position > 0
		if !ahead.Yields || begun || ahead.overtakenBytes+it.encodedBytes > ahead.Size {
			return
		}
		ahead.overtakenBytes += it.encodedBytes
		o.items.Swap(i-1, i)
		p.setNumber(it, ahead.number)
		p.setNumber(ahead, ahead.number+1)
	}
}

func (p *Peer) setNumber(it *Item, number uint64) {
	it.number = number
	it.traced = it.Entry.SetItem(p.rank, number)
}

// Withdraw fails an item and sends as little more of it as possible. If none of it has been written, it finishes in the
// next Flush. Otherwise it finishes when the peer acknowledges it or is dropped.
func (p *Peer) Withdraw(it *Item, err *fault.Error) {
	if it.err != nil {
		return
	}
	it.err = err
	if it.number >= p.out.sent.item {
		p.out.hasFailedItems = true
		p.markUrgent()
	}
}

// WithdrawStarved withdraws every item of the flows that wait for a buffer.
func (n *Node) WithdrawStarved(err *fault.Error) {
	for _, p := range n.peers {
		if p != nil && p.out.starved {
			for i := range p.out.items.Len() {
				p.Withdraw(p.out.items.At(i), err)
			}
		}
	}
}

// removeFailedItems takes the failed items out of the flow, or cuts them short. No asynchronous fill may be running.
func (p *Peer) removeFailedItems() {
	o := &p.out
	o.hasFailedItems = false
	p.rewind()
	var finished []*Item
	next := o.acknowledged
	o.items.DeleteFunc(func(it *Item) bool {
		begun := it.number < o.sent.item || it.number == o.sent.item && o.sent.position > 0
		if o.dropped != nil || it.err != nil && !begun {
			it.InDoubt = begun && !p.node.closed
			finished = append(finished, it)
			return true
		}
		if it.err != nil && it.number == o.sent.item {
			it.cutShort(o.sent.position)
		}
		p.setNumber(it, next)
		next++
		return false
	})
	if o.dropped != nil {
		o.sent = cursor{item: o.acknowledged}
		o.packed = o.sent
		p.node.config.Pool.EndFlow(o.flow)
	}
	p.node.items -= len(finished)
	for _, it := range finished {
		if it.err == nil {
			it.err = o.dropped
		}
		it.Source.Finished(it.err)
	}
}

// advanceSent moves the sent cursor over n bytes that have been written.
func (p *Peer) advanceSent(n int64) {
	o := &p.out
	partial := int64(0)
	for n > 0 {
		it := o.item(o.sent.item)
		step := min(n, it.encodedBytes-o.sent.position)
		n -= step
		o.sent.position += step
		if o.sent.position < it.encodedBytes {
			partial = it.payloadBefore(o.sent.position)
			break
		}
		o.sent = cursor{item: o.sent.item + 1}
		p.credit[wire.Data].Spend(1)
	}
	p.counters.Item.Store(o.sent.item)
	p.counters.ItemSent.Store(partial)
}

func (p *Peer) acknowledge(total uint64) {
	for o := &p.out; o.acknowledged < total; {
		p.prefetch(0)
		p.node.items--
		it := o.items.Pop()
		it.Arrived = it.abortAt == it.encodedBytes
		o.acknowledged++
		it.Source.Finished(it.err)
	}
}

func (p *Peer) onReject(body []byte) error {
	r := wire.NewReader(body)
	number, err := r.Uint64(), wire.ReadError(&r)
	o := &p.out
	if r.End() != nil || err == nil || number < o.acknowledged || number > o.sent.item || o.item(number) == nil {
		return wire.ErrMalformed
	}
	it := o.item(number)
	it.Rejected = true
	p.Withdraw(it, err)
	return nil
}
