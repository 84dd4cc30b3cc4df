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
//  1. queueItem queues it.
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

func (c cursor) before(other cursor) bool {
	return c.item < other.item || c.item == other.item && c.position < other.position
}

// output is the flow of a lane's items, which are sent in order.
//
// Invariant: acknowledged <= sent <= packed, and unless hasFailedItems is set, buffers holds exactly the bytes between
// sent and packed.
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
func (l *Lane) prefetch(i int) {
	items := &l.out.items
	if l.node.items > cpu.ManyOperations && i+cpu.PrefetchAhead < items.Len() {
		ahead := func(n int) *Item { return items.At(min(i+n*cpu.PrefetchAhead, items.Len()-1)) }
		cpu.PrefetchStages(ahead(1).Source, ahead(2).Source, ahead(3))
	}
}

// queueItem queues an item that has been prepared. The first item of an idle lane is written by the next Flush. Later
// ones are batched, and written at the next poll or once they amount to burstBytes.
func (l *Lane) queueItem(it *Item) {
	o := &l.out
	l.setNumber(it, o.acknowledged+uint64(o.items.Len()))
	l.node.items++
	o.items.Push(it)
	if o.items.Len() > o.window {
		l.node.config.CreditStalls.Add(1)
	}
	o.queuedBytes += it.encodedBytes
	o.hasFailedItems = o.hasFailedItems || o.dropped != nil
	// Write now if another item of this size would need a packet beyond burstBytes. Very large items wait for the poll:
	// writing them here would take so long that the poller would wake and compete with the submitter.
	enough := o.queuedBytes+it.encodedBytes > burstBytes && (!it.Direct || it.Size < wire.FragmentBytes)
	if o.items.Len() == 1 || enough || !l.node.config.Batch {
		l.markUrgent()
	} else {
		l.markActive()
	}
}

func (l *Lane) setNumber(it *Item, number uint64) {
	it.number = number
	it.traced = it.Entry.SetItem(l.rank, number)
}

// withdraw is [Peer.Withdraw] for an item of the lane.
func (l *Lane) withdraw(it *Item, err *fault.Error) {
	if it.err != nil {
		return
	}
	it.err = err
	if it.number >= l.out.sent.item {
		l.out.hasFailedItems = true
		l.markUrgent()
	}
}

// WithdrawStarved withdraws every item of the flows that wait for a buffer.
func (n *Node) WithdrawStarved(err *fault.Error) {
	for l := range n.allLanes {
		for i := 0; l.out.starved && i < l.out.items.Len(); i++ {
			l.withdraw(l.out.items.At(i), err)
		}
	}
}

// removeFailedItems takes the failed items out of the flow, or cuts them short. No fill or step may be running.
func (l *Lane) removeFailedItems() {
	o := &l.out
	o.hasFailedItems = false
	l.rewind()
	var finished []*Item
	next := o.acknowledged
	o.items.DeleteFunc(func(it *Item) bool {
		begun := it.number < o.sent.item || it.number == o.sent.item && o.sent.position > 0
		if o.dropped != nil || it.err != nil && !begun {
			it.InDoubt = begun && !l.node.closed
			finished = append(finished, it)
			return true
		}
		if it.err != nil && it.number == o.sent.item {
			it.cutShort(o.sent.position)
		}
		l.setNumber(it, next)
		next++
		return false
	})
	if o.dropped != nil {
		o.sent = cursor{item: o.acknowledged}
		o.packed = o.sent
		l.node.config.Pool.EndFlow(o.flow)
	}
	l.node.items -= len(finished)
	for _, it := range finished {
		if it.err == nil {
			it.err = o.dropped
		}
		it.Source.Finished(it.err)
	}
}

// advanceSent moves the sent cursor over n bytes that have been written.
func (l *Lane) advanceSent(n int64) {
	o := &l.out
	for n > 0 {
		it := o.item(o.sent.item)
		step := min(n, it.encodedBytes-o.sent.position)
		n -= step
		o.sent.position += step
		if o.sent.position < it.encodedBytes {
			break
		}
		it.setWritten(it.Size)
		o.sent = cursor{item: o.sent.item + 1}
		l.credit[wire.Data].Spend(1)
	}
	l.showSent()
}

// showSent tells the watchdog where the sent cursor is.
func (l *Lane) showSent() {
	sent, partial := l.out.sent, int64(0)
	if sent.position > 0 {
		it := l.out.item(sent.item)
		partial = it.payloadBefore(sent.position)
		it.setWritten(partial)
	}
	if l.isMain() {
		l.peer.link.Item.Store(sent.item)
		l.peer.link.ItemSent.Store(partial)
	}
}

func (l *Lane) acknowledge(total uint64) {
	for o := &l.out; o.acknowledged < total; {
		l.prefetch(0)
		l.node.items--
		it := o.items.Pop()
		it.Arrived = it.abortAt == it.encodedBytes
		o.acknowledged++
		it.Source.Finished(it.err)
	}
}

func (l *Lane) onReject(body []byte) error {
	r := wire.NewReader(body)
	number, err := r.Uint64(), wire.ReadError(&r)
	o := &l.out
	if r.End() != nil || err == nil || number < o.acknowledged || number > o.sent.item || o.item(number) == nil {
		return wire.ErrMalformed
	}
	it := o.item(number)
	it.Rejected = true
	l.withdraw(it, err)
	return nil
}
