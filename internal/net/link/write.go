package link

import (
	"errors"
	"syscall"
)

// turnBytes is how much is written to one peer, or read from it, before the other peers get a turn.
const turnBytes = 1 << 20

// writeOutput writes as much as the connection accepts, and then updates the flow's state in the pool.
func (p *Peer) writeOutput() {
	o, pool := &p.out, p.node.config.Pool
	p.urgent = false
	if o.items.Len() == 0 && !o.hasFailedItems && !o.starved {
		// Without items, the flow neither holds a buffer nor waits for one.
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
		// Keep Starved set on a closed link: a verdict may make the peer close it before this rank takes its snapshot.
		p.counters.Starved.Store(starved || p.state == down)
	}
	pool.SetBlocked(o.flow, o.buffers.Len() > 0 && o.filling == 0)
}

func (p *Peer) hasControl() bool { return len(p.control) > 0 || p.creditDue }

// write writes control frames and items for one turn. It reports whether it stopped because it got no buffer.
func (p *Peer) write() (starved bool) {
	o := &p.out
	o.queuedBytes = 0
	for written := 0; ; {
		if written >= turnBytes && o.buffers.Len() == 0 {
			p.markActive()
			return false
		}
		// parts[0] is reserved for control frames, which can be inserted only at a frame boundary.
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
		p.full, o.unflushed = full, full
		if full {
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

// wrote accounts for a write of n bytes, of which up to the first controlBytes were control frames.
func (p *Peer) wrote(n, controlBytes int) {
	if n == 0 {
		return
	}
	p.node.moved = true
	if n >= packetBytes {
		p.node.largeWrite = true
	}
	p.controlSent += min(n, controlBytes)
	if p.controlSent > len(p.control)/2 {
		p.control = p.control[:copy(p.control, p.control[p.controlSent:])]
		p.controlSent = 0
	}
	if n > controlBytes {
		p.consume(n - controlBytes)
	}
}
