//go:build cgo

package ucx

import (
	"io"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/net/transport"
)

// UCX keeps a buffer until its bytes have left, and cannot give it back sooner. So it
// gets none of the rank's output buffers, but those of a pool that is registered once.
// A stalled peer keeps at most buffersPerPeer of them, and if stalled peers keep all,
// each other peer still has a small one of its own.
const (
	poolBuffers    = 32
	buffersPerPeer = 4
	ownBytes       = 4 << 10
	// RDMA locks the pool's pages, and needs it only for short runs.
	rdmaPayloadBytes = 64 << 10
	// Over TCP a message costs a system call. With its headers this one just fits
	// a segment of UCX's, and four of the kernel's largest packets.
	tcpPayloadBytes = 254 << 10
)

// A buffer holds one message: a header, and then the payload.
type buffer struct {
	bytes []byte
	// mapping is set in the pool's.
	mapping mapping
	conn    *conn
	busy    bool
}

type pool struct {
	memory  []byte
	mapping mapping
	free    []*buffer
}

func newPool(c *context) (p pool, err error) {
	stride := headerBytes + tcpPayloadBytes
	if hasRDMA(c.Devices) {
		stride = headerBytes + rdmaPayloadBytes
	}
	if p.memory, err = memfd.Private(int64(poolBuffers * stride)); err != nil {
		return p, err
	}
	if p.mapping, _, err = c.register(transport.Memory{Host: p.memory}); err != nil {
		p.unmap()
		return p, err
	}
	for i := range poolBuffers {
		p.free = append(p.free, &buffer{bytes: p.memory[i*stride:][:stride], mapping: p.mapping})
	}
	return p, nil
}

func (p *pool) unmap() { memfd.Unmap(p.memory) }

// An outbox is the sending half of a conn.
//
// Invariant: read <= sent <= read + the window, both running totals. The window is the
// same in both directions.
type outbox struct {
	sent, read uint64
	// borrowed counts the buffers that the conn has of the pool.
	borrowed int
	// credit and last have room only for a header.
	own, credit, last buffer
	// full is set from a short Write to the next.
	full bool
	// held is the one byte that a full conn has taken beyond what it can send. The
	// watchdog knows a stalled link by bytes that were written and not read, and there
	// would be none if only our own credit had been lost.
	held []byte
}

func (o *outbox) initBuffers(c *conn, memory []byte) {
	o.credit = buffer{conn: c, bytes: memory[:headerBytes]}
	o.last = buffer{conn: c, bytes: memory[headerBytes:][:headerBytes]}
	o.own = buffer{conn: c, bytes: memory[2*headerBytes:]}
}

// bufferFor returns a buffer for some or all of n bytes, or nil.
func (c *conn) bufferFor(n int) *buffer {
	o, p := &c.out, &c.network.pool
	switch {
	case !o.own.busy && headerBytes+n <= len(o.own.bytes):
		return &o.own
	case o.borrowed == buffersPerPeer:
		return nil
	case len(p.free) > 0:
		b := p.free[len(p.free)-1]
		p.free, b.conn = p.free[:len(p.free)-1], c
		o.borrowed++
		return b
	case !o.own.busy:
		return &o.own
	}
	return nil
}

func (c *conn) Write(parts [][]byte) (n int, full bool, err error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.in.ended {
		return 0, false, io.ErrClosedPipe
	}
	o, offered := &c.out, transport.Length(parts)
	part, left := o.held, len(o.held)+offered
	for o.full = false; left > 0 && c.err == nil; {
		size := min(left, len(c.in.ring)-int(o.sent-o.read))
		if size == 0 {
			break
		}
		b := c.bufferFor(size)
		if b == nil {
			break
		}
		size = min(size, len(b.bytes)-headerBytes)
		_, part, parts = transport.Gather(b.bytes[:headerBytes], headerBytes+size, part, parts)
		c.send(b, size, false)
		left -= size
	}
	if c.err != nil {
		return 0, false, c.err
	}
	o.held, _, _ = transport.Gather(o.held[:0], 1, part, parts)
	o.full = left > 0
	return offered - (left - len(o.held)), o.full, nil
}

// send sends a buffer whose payload is in place.
func (c *conn) send(b *buffer, size int, last bool) {
	header{position: c.out.sent, read: c.in.read, last: last}.append(b.bytes[:0], &c.peerToken)
	c.out.sent, c.in.advertised, b.busy = c.out.sent+uint64(size), c.in.read, true
	c.requests++
	if c.network.worker.send(c.endpoint, b.bytes[:headerBytes+size], b.mapping, b); b.busy {
		c.network.rearm()
	}
}

// completed implements operation.
func (b *buffer) completed(err error) {
	c := b.conn
	if b.busy = false; b.mapping != 0 {
		c.network.pool.free, b.conn = append(c.network.pool.free, b), nil
		c.out.borrowed--
	}
	if c.out.full {
		c.notify()
	}
	if c.creditDue() {
		c.deferWork()
	}
	c.completed(err)
}
