package link

import (
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

// A control frame may be followed by a tail: bytes that its handler expects, and has a place for. Unlike an item, a
// tail needs no output buffer and no acknowledgement. The protocol that sends tails must bound them with its own credit.

// tailLeadBytes is how much is read first if a long tail is likely. It is enough for the usual frames before one.
const tailLeadBytes = 256

// directTailBytes returns the shortest tail that is worth a read of its own, which saves copying it.
func (l *Lane) directTailBytes() int {
	if l.network == transport.SHM {
		return wire.MaxBodyBytes
	}
	return minWindowBytes
}

// PostWithTail is like Post, but the frame must have credit. The tail is the concatenation of parts, which are not used
// after the call. If the connection has room, they are written at once, before any copy of them is made.
func (p *Peer) PostWithTail(kind wire.Kind, body []byte, parts [][]byte) {
	p.Post(kind, body)
	if p.state == down {
		return
	}
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	p.queueCredit()
	c := &p.control
	c.bytes = wire.AppendHeader(c.bytes, wire.Tail, size)
	written, skipped := 0, 0
	if p.conn != nil && !p.full && p.toBoundary() == 0 {
		frames := c.unsent()
		all := append(append(p.node.scratch.emptyParts(), frames), parts...)
		// After an error the bytes are queued, and the next write fails too.
		written, p.full, _ = p.conn.Write(all)
		clear(all)
		p.out.unflushed = p.full
		if !c.keeps {
			skipped = max(written-len(frames), 0)
			written -= skipped
		}
	}
	for _, part := range parts {
		n := min(skipped, len(part))
		c.bytes, skipped = append(c.bytes, part[n:]...), skipped-n
	}
	p.wrote(written, written)
}

// ExpectTail is for the handler of a frame that has a tail. The link fills into with the tail, and then calls done.
func (p *Peer) ExpectTail(into []byte, done func(from *Peer)) { p.in.tail, p.in.tailDone = into, done }

// tailArrived accounts for n bytes that have been put at the start of the tail.
func (l *Lane) tailArrived(n int) {
	in := &l.in
	in.tail = in.tail[n:]
	in.position.ControlBytes += uint64(n)
	if len(in.tail) == 0 {
		in.tail, in.inTail = nil, false
		in.tailDone(l.peer)
	}
}
