package link

import (
	"errors"
	"syscall"
)

// turnBytes is how much a peer may write, or read, before the others get a turn.
const turnBytes = 1 << 20

// writeOutput writes what the link takes, and then tells the pool how the flow stands.
func (p *Peer) writeOutput() {
	o, pool := &p.out, p.node.config.Pool
	if p.urgent = false; o.items.Len() == 0 && !o.hasFailedItems && !o.starved {
		// With no item there is no buffer, nor a wait for one.
		if p.conn != nil && !p.full && (p.hasControl() || o.unflushed) {
			p.write()
		}
		return
	}
	for o.hasFailedItems && o.filling == 0 {
		p.removeFailedItems()
	}
	starved := false
	if p.conn != nil && !p.full {
		pool.SetBlocked(o.flow, false)
		starved = p.write()
	}
	// A flow that could not use a buffer now must not keep a place in the queue.
	if !starved {
		pool.Cancel(o.flow)
	}
	if starved != o.starved {
		o.starved = starved
		// A peer may close the link on a verdict before this rank has recorded what it waited for.
		p.counters.Starved.Store(starved || p.state == down)
	}
	pool.SetBlocked(o.flow, o.buffers.Len() > 0 && o.filling == 0)
}

func (p *Peer) hasControl() bool { return len(p.control) > 0 || p.creditDue }

// write reports whether it stopped for want of a buffer.
func (p *Peer) write() (starved bool) {
	o := &p.out
	o.queuedBytes = 0
	for written := 0; ; {
		if written >= turnBytes && o.buffers.Len() == 0 {
			p.markActive()
			return false
		}
		// parts[0] is for control frames, which can only go between two others.
		var parts [][]byte
		parts, starved = p.gather(append(p.node.parts, nil))
		hasControl := p.hasControl()
		if len(parts) == 1 && !hasControl && !o.unflushed {
			return starved
		}
		if inFrame := p.toBoundary(); inFrame == 0 {
			p.queueCredit()
			parts[0] = p.control[p.controlSent:]
		} else if hasControl {
			truncate(parts, inFrame)
		}

		conn := p.conn
		if o.mayFault {
			conn = p.guarded
		}
		n, full, err := conn.Write(parts)
		faulted := o.mayFault && errors.Is(err, syscall.EFAULT)
		if err != nil && !faulted {
			p.Break(err)
			return false
		}
		p.wrote(n, len(parts[0]))
		if faulted {
			p.bufferFaultedItem()
			continue
		}
		if p.full, o.unflushed = full, full; full {
			return false
		}
		if n == 0 {
			return starved
		}
		written += n
	}
}

func (p *Peer) toBoundary() int64 {
	if sent := p.out.sent; sent.position > 0 {
		return p.out.item(sent.item).toBoundary(sent.position)
	}
	return 0
}

func truncate(parts [][]byte, limit int64) {
	for i, part := range parts {
		parts[i] = part[:min(int64(len(part)), limit)]
		limit -= int64(len(parts[i]))
	}
}

// wrote accounts for a write of n bytes, which began with control frames.
func (p *Peer) wrote(n, controlBytes int) {
	if n == 0 {
		return
	}
	if p.node.moved = true; n >= packetBytes {
		p.node.largeWrite = true
	}
	if p.controlSent += min(n, controlBytes); p.controlSent > len(p.control)/2 {
		p.control, p.controlSent = p.control[:copy(p.control, p.control[p.controlSent:])], 0
	}
	if n > controlBytes {
		p.consume(n - controlBytes)
	}
}
