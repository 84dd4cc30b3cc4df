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
func (p *Peer) directTailBytes() int {
	if p.network == transport.SHM {
		return wire.MaxBodyBytes
	}
	return minWindowBytes
}

// PostWithTail is like Post, but the frame must have credit. The tail is the concatenation of parts, which are not used
// after the call. If the connection has room, they are written at once, to save copying them.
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
	p.control = wire.AppendHeader(p.control, wire.Tail, size)
	written := 0
	if p.conn != nil && !p.full && p.toBoundary() == 0 {
		frames := p.control[p.controlSent:]
		all := append(append(p.node.parts, frames), parts...)
		// After an error the bytes are queued, and the next write fails too.
		n, full, _ := p.conn.Write(all)
		clear(all)
		p.wrote(min(n, len(frames)), len(frames))
		p.full, p.out.unflushed, written = full, full, max(n-len(frames), 0)
	}
	for _, part := range parts {
		skipped := min(written, len(part))
		p.control, written = append(p.control, part[skipped:]...), written-skipped
	}
}

// ExpectTail is for the handler of a frame that has a tail. The link fills into with the tail, and then calls done.
func (p *Peer) ExpectTail(into []byte, done func(from *Peer)) { p.in.tail, p.in.tailDone = into, done }

// tailArrived accounts for n bytes that have been put at the start of the tail.
func (p *Peer) tailArrived(n int) {
	in := &p.in
	in.tail = in.tail[n:]
	if len(in.tail) == 0 {
		in.tail, in.inTail = nil, false
		in.tailDone(p)
	}
}
