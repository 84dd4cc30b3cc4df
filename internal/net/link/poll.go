package link

// Poll serves each peer that can make progress, for a bounded time. It reports whether to poll again at once.
func (n *Node) Poll() bool {
	if n.closed {
		return false
	}
	n.moved = false
	n.Flush()
	// Write the batched items first, so that their peers can work while this rank reads.
	for i := range n.active.Len() {
		if p := n.active.At(i); p.out.queuedBytes > 0 {
			p.writeOutput()
		}
	}
	for _, t := range n.config.Transports {
		t.Poll(n.ready)
	}
	for range n.active.Len() {
		p := n.active.Pop()
		p.active = false
		overdue := p.creditDue
		p.receive()
		switch {
		case !overdue && p.node.config.WithholdCredit && p.hasOnlyCredit():
		case !overdue && p.replies.expected:
			p.writeUnlessReplyIsLikely()
		default:
			p.replies.expected = false
			p.writeOutput()
		}
	}
	n.afterPoll()
	n.Flush()
	return n.Busy()
}

func (n *Node) markReady(rank int) {
	if p := n.peers[rank]; p != nil && p.conn != nil {
		p.readable, p.full = true, false
		p.markActive()
	}
}

// hasOnlyCredit reports whether the output for a peer that has just been read can wait until the next poll. The
// application may send it something first, which saves a write.
func (p *Peer) hasOnlyCredit() bool {
	return p.active && len(p.control) == 0 && !p.out.unflushed && p.out.item(p.out.sent.item) == nil
}

// Flush writes the output of the urgent peers. Handlers must not call it.
func (n *Node) Flush() {
	for n.urgent.Len() > 0 {
		p := n.urgent.Pop()
		if p.urgent {
			p.writeOutput()
		}
	}
}

// Busy reports whether the last Poll moved bytes or left work for the next.
func (n *Node) Busy() bool { return !n.closed && (n.moved || n.HasActivePeers()) }

// HasActivePeers reports whether the next Poll has work to do, even if no more traffic comes.
func (n *Node) HasActivePeers() bool { return n.active.Len() > 0 }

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
