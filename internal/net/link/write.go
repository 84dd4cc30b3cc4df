package link

import (
	"errors"
	"slices"
	"syscall"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

// turnBytes is how much is written to one lane, or read from it, before the other lanes get a turn.
const turnBytes = 1 << 20

// A writeScratch holds what one write points at, apart from payload and control frames.
type writeScratch struct {
	parts   [][]byte
	headers [maxParts][wire.HeaderBytes]byte
	// If defersPacks is set, packs collects the ranges that are to be packed without the lock, just before the write.
	defersPacks bool
	packs       []deferredPack
}

type deferredPack struct {
	item   *Item
	dst    []byte
	offset int64
}

// emptyParts returns room for the parts of a write.
func (s *writeScratch) emptyParts() [][]byte {
	if s.parts == nil {
		s.parts = make([][]byte, 0, maxParts+1)
	}
	return s.parts
}

// writeOutput writes as much as the connection accepts, and then updates the flow's state in the pool. If there is much
// to write to a bulk lane, it queues a step instead.
func (l *Lane) writeOutput() {
	o := &l.out
	urgent := l.urgent
	l.urgent = false
	if l.step != nil {
		return
	}
	if o.items.Len() == 0 && !o.hasFailedItems && !o.starved {
		// Without items, the flow neither holds a buffer nor waits for one.
		if l.conn != nil && !l.full && (l.hasControl() || o.unflushed) {
			l.write()
		}
		return
	}
	for o.hasFailedItems && o.filling == 0 {
		l.removeFailedItems()
	}
	starved := false
	switch {
	case l.conn == nil || l.full:
	case l.unlockable != nil && l.load.unwritten >= minStepBytes && !o.hasFailedItems:
		l.node.urgentStep = l.node.urgentStep || urgent
		l.queueStep()
		return
	default:
		l.node.config.Pool.SetBlocked(o.flow, false)
		starved = l.write()
	}
	l.updateFlow(starved)
}

// updateFlow tells the pool what has become of the flow after an attempt to write.
func (l *Lane) updateFlow(starved bool) {
	o := &l.out
	l.setStarved(starved)
	l.node.config.Pool.SetBlocked(o.flow, o.buffers.Len() > 0 && o.filling == 0)
}

func (l *Lane) setStarved(starved bool) {
	// A flow that could not use a buffer now must not keep a place in the queue.
	if !starved {
		l.node.config.Pool.Cancel(l.out.flow)
	}
	if starved != l.out.starved {
		l.out.starved = starved
		// Keep Starved set until the next connection: a verdict may make the peer close this one before the rank takes its
		// snapshot.
		if l.conn != nil {
			l.peer.showStarved()
		}
	}
}

func (p *Peer) showStarved() {
	p.link.Starved.Store(slices.ContainsFunc(p.lanes, func(l *Lane) bool { return l.out.starved }))
}

// write writes control frames and items for one turn. It reports whether it stopped because it got no buffer.
func (l *Lane) write() (starved bool) {
	o := &l.out
	o.queuedBytes = 0
	for written := 0; ; {
		if written >= turnBytes && o.buffers.Len() == 0 || written > 0 && l.unlockable != nil && l.load.unwritten >= minStepBytes {
			l.markActive()
			return false
		}
		var parts [][]byte
		parts, starved = l.nextParts(&l.node.scratch)
		if parts == nil {
			return starved
		}
		n, full, err := l.connForWrite().Write(parts)
		l.wrote(n, len(parts[0]))
		if err != nil {
			if l.handleWriteError(err); l.conn == nil {
				return false
			}
			continue
		}
		l.full, o.unflushed = full, full
		if full || o.item(o.sent.item) == nil && !l.hasControl() {
			return false
		}
		if n == 0 {
			return starved
		}
		written += n
	}
}

// nextParts returns what to write next, or nil if there is nothing. It reports whether the flow waits for a buffer.
func (l *Lane) nextParts(scratch *writeScratch) (parts [][]byte, starved bool) {
	// parts[0] is reserved for control frames, which can be inserted only at a frame boundary.
	parts, starved = l.gather(append(scratch.emptyParts(), nil), scratch)
	hasControl := l.hasControl()
	if len(parts) == 1 && !hasControl && !l.out.unflushed {
		return nil, starved
	}
	if inFrame := l.toBoundary(); inFrame == 0 {
		l.queueCredit()
		parts[0] = l.control.unsent()
	} else if hasControl {
		truncate(parts, inFrame)
	}
	return parts, starved
}

// connForWrite returns the form of the connection that suits the last result of nextParts.
func (l *Lane) connForWrite() transport.Conn {
	if l.out.mayFault {
		return l.guarded
	}
	return l.conn
}

func (l *Lane) handleWriteError(err error) {
	if l.out.mayFault && errors.Is(err, syscall.EFAULT) {
		l.bufferFaultedItem()
	} else {
		l.lose(err)
	}
}

func (l *Lane) toBoundary() int64 {
	if sent := l.out.sent; sent.position > 0 {
		return l.out.item(sent.item).toBoundary(sent.position)
	}
	return 0
}

func truncate(parts [][]byte, limit int64) {
	for i, part := range parts {
		parts[i] = part[:min(int64(len(part)), limit)]
		limit -= int64(len(parts[i]))
	}
}

// wrote accounts for a write of n bytes, of which up to the first controlBytes were control frames. The bytes before an
// error count too, because the peer may have read them.
func (l *Lane) wrote(n, controlBytes int) {
	if n == 0 {
		return
	}
	l.node.moved = true
	if n >= packetBytes {
		l.node.largeWrite = true
	}
	if !l.watched && l.control.keeps {
		l.watch()
	}
	l.control.wrote(min(n, controlBytes))
	if n > controlBytes {
		l.consume(n - controlBytes)
		if l.load.pieces > 0 {
			l.peer.feedLanes()
		}
	}
}

func (p *Peer) feedLanes() {
	for q := range p.bulkQueues {
		q.feed()
	}
}
