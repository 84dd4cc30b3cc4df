package link

import (
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/transport"
)

// Poll serves each lane that can make progress, for a bounded time. Busy then says whether to poll again at once.
func (n *Node) Poll() {
	if n.closed {
		return
	}
	n.moved = false
	n.Flush()
	// Write the batched items first, so that their peers can work while this rank reads.
	for i := range n.active.Len() {
		if l := n.active.At(i); l.out.queuedBytes > 0 {
			l.writeOutput()
		}
	}
	for _, t := range n.config.Transports {
		t.Poll(n.ready)
	}
	for range n.active.Len() {
		l := n.active.Pop()
		l.active = false
		overdue := l.creditDue
		l.receive()
		switch {
		case !overdue && n.config.WithholdCredit && l.hasOnlyCredit():
		case !overdue && l.replies.expected:
			l.writeUnlessReplyIsLikely()
		default:
			l.replies.expected = false
			l.writeOutput()
		}
	}
	n.afterPoll()
	n.Flush()
}

func (n *Node) markReady(id int) {
	p := n.peers[transport.PeerOf(id)]
	if p == nil {
		return
	}
	l := &p.Lane
	if number := snapshot.LaneNumber(transport.LaneOf(id)); number != snapshot.MainLane {
		l = p.lane(number)
	}
	if l != nil && l.conn != nil {
		l.markReady()
	}
}

func (l *Lane) markReady() {
	l.readable, l.full = true, false
	l.markActive()
}

// hasOnlyCredit reports whether the output of a main lane that has just been read can wait until the next poll. The
// application may send the peer something first, which saves a write.
func (l *Lane) hasOnlyCredit() bool {
	return l.active && l.isMain() && len(l.control.unsent()) == 0 && !l.out.unflushed && l.out.item(l.out.sent.item) == nil
}

// Flush writes the output of the urgent lanes, and finishes the items that have been withdrawn unsent. Handlers must not
// call it.
func (n *Node) Flush() {
	for n.urgent.Len()+n.withdrawn.Len() > 0 {
		if n.withdrawn.Len() > 0 {
			n.withdrawn.Pop().finish()
		} else if l := n.urgent.Pop(); l.urgent {
			l.writeOutput()
		}
	}
}

// Busy reports whether the last Poll, or a step since, moved bytes or left work for the next.
func (n *Node) Busy() bool { return !n.closed && (n.moved || n.HasActivePeers()) }

// HasActivePeers reports whether the next Poll or TakeStep has work to do, even if no more traffic comes.
func (n *Node) HasActivePeers() bool { return n.active.Len()+n.steps.Len() > 0 }

// TakeLargeWrite reports whether there was a large write since the last call. After one, reading the clock is cheap.
func (n *Node) TakeLargeWrite() bool {
	if !n.largeWrite {
		return false
	}
	n.largeWrite = false
	return true
}

// Arm asks every transport to ring the bell as soon as it has something for Poll.
func (n *Node) Arm() {
	for _, t := range n.config.Transports {
		t.Arm()
	}
}

// Disarm undoes Arm.
func (n *Node) Disarm() {
	for _, t := range n.config.Transports {
		t.Disarm()
	}
}
