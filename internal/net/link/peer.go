package link

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/wire"
)

// A Peer is the link to one other rank.
type Peer struct {
	// Lane is the main lane.
	Lane
	link *Counters
	// lanes has the main lane, and then the bulk lanes of both ranks.
	lanes  []*Lane
	putter putter
	// mayLeave is set if the job has ended and this rank has nothing more to say to the peer.
	mayLeave bool

	// backlog holds the frames that wait for credit. Each belongs to an operation, so -ll:inflight bounds their number.
	backlog [wire.Classes]fifo.Queue[frame]
	// toHost and toGPU are made for the first bulk item of their kind.
	toHost, toGPU *bulkQueue
}

type frame struct {
	kind wire.Kind
	body []byte
}

func newPeer(n *Node, rank int) *Peer {
	p := &Peer{link: n.config.Counters(rank)}
	p.node, p.lanes = n, []*Lane{&p.Lane}
	p.init(p, rank, snapshot.MainLane, rank, &p.link.LaneCounters)
	return p
}

// lane returns the lane with a number, or nil.
func (p *Peer) lane(number snapshot.LaneNumber) *Lane {
	for _, l := range p.lanes {
		if l.number == number {
			return l
		}
	}
	return nil
}

// Credit returns how many frames of a class may be posted now.
func (p *Peer) Credit(class wire.Class) int { return p.credit[class].Available() }

// CreditOf returns a class's Credit, for a protocol that calls Spend and Take itself. [Peer.Release] returns credit.
func (p *Peer) CreditOf(class wire.Class) *Credit { return &p.credit[class] }

// Post queues a control frame. The next Flush writes it, unless it must wait for credit. If the link is down, Post drops
// the frame, because a verdict will fail its operation.
func (p *Peer) Post(kind wire.Kind, body []byte) { p.PostInBurst(kind, body, false) }

// PostInBurst is like Post. If inBurst is set, the frame waits for the next poll, to share a write with later frames.
func (p *Peer) PostInBurst(kind wire.Kind, body []byte, inBurst bool) {
	if len(body) > wire.MaxBodyBytes {
		panic(fmt.Sprintf("link: a frame of kind %d has %d B", kind, len(body)))
	}
	if p.state == down {
		return
	}
	p.noteReply()
	class := kind.Class()
	if class != wire.Reply {
		if p.Credit(class) == 0 {
			p.node.config.CreditStalls.Add(1)
			p.backlog[class].Push(frame{kind: kind, body: slices.Clone(body)})
			return
		}
		p.credit[class].Spend(1)
	}
	p.control.queue(kind, body)
	if p.mayLeave {
		p.cancelDeparture()
	}
	p.connect()
	if inBurst && p.node.config.Batch && len(p.control.unsent()) < burstBytes {
		p.markActive()
	} else {
		p.markUrgent()
	}
}

// Send queues an item, whose kind must be of class Data. A small item takes the main lane, in order. A large one, or one
// for a GPU, is a bulk item (bulk.go), which may arrive before or after any other frame or item.
func (p *Peer) Send(kind wire.Kind, head []byte, it *Item) {
	p.noteReply()
	it.prepare(kind, head)
	if (it.Size >= LargeBytes || it.ToGPU) && p.node.config.BulkRoutes != nil && !p.Dropped() {
		p.sendBulk(kind, len(head), it)
	} else {
		p.queueItem(it)
	}
	p.connect()
}

// Withdraw fails an item and sends as little more of it as possible. If none of it has been written, it finishes in the
// next Flush. Otherwise it finishes when the peer acknowledges it or is dropped.
func (p *Peer) Withdraw(it *Item, err *fault.Error) {
	if it.bulk != nil {
		it.bulk.withdraw(err)
	} else {
		p.withdraw(it, err)
	}
}

// Release returns n units of credit to the peer. They go with the next write, or at once if the Credit is Urgent.
func (p *Peer) Release(class wire.Class, n int) {
	p.owed |= 1 << class
	p.credit[class].Release(uint64(n))
	if p.credit[class].Urgent() {
		p.creditDue = true
		p.markUrgent()
	}
}

// releaseLazily is Release for one frame that nothing waits on. Its credit goes only with that of several others: for
// the smallest frames, a Credit in every reply would double their number.
func (p *Peer) releaseLazily(class wire.Class) {
	if credit := &p.credit[class]; credit.Due() {
		p.Release(class, 1)
	} else {
		credit.Release(1)
	}
}

// useCredit sends what has been waiting for credit of a class.
func (p *Peer) useCredit(class wire.Class) {
	for backlog := &p.backlog[class]; backlog.Len() > 0 && p.Credit(class) > 0; {
		next := backlog.Pop()
		p.Post(next.kind, next.body)
	}
	for _, f := range p.node.creditHandlers[class] {
		f(p)
	}
}

// Break closes the link for good, so that no more of the peer's bytes are read. The items stay unfinished until the
// watchdog has found the cause.
func (p *Peer) Break(reason error) {
	if p.state == down {
		return
	}
	p.closeLanes()
	text := describeFailure(reason)
	p.link.Failure.Store(&text)
	p.node.config.Log.Info("connection ended", "peer", p.rank, "reason", text)
	p.node.config.Broken()
}

// Drop closes the link for good. It finishes every item with err in the next Flush, or as soon as no asynchronous fill is
// reading their sources.
func (p *Peer) Drop(err *fault.Error) {
	p.closeLanes()
	p.backlog = [wire.Classes]fifo.Queue[frame]{}
	for _, l := range p.lanes {
		l.out.dropped, l.out.hasFailedItems = err, true
	}
	for q := range p.bulkQueues {
		q.withdrawAll(err)
	}
}

// Dropped reports whether Drop has been called.
func (p *Peer) Dropped() bool { return p.out.dropped != nil }

func (p *Peer) closeLanes() {
	for _, l := range p.lanes {
		l.shutDown()
	}
	p.link.Connecting.Store(false)
}

// DelaysAck reports whether any of the peer's items is held, so that its bytes may still be written to their destination.
func (p *Peer) DelaysAck() bool {
	return slices.ContainsFunc(p.lanes, func(l *Lane) bool { return len(l.in.holds) > 0 })
}
