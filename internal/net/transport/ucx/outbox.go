//go:build cgo

package ucx

import (
	"io"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/net/transport"
)

// UCX keeps a buffer until its bytes have been sent, so it cannot be given the rank's output buffers, which must be
// reclaimable. So this package has a separate pool, which it registers once. A stalled peer keeps at most
// buffersPerPeer of those. If stalled peers keep them all, every other peer still has a small buffer of its own.
const (
	poolBuffers    = 32
	buffersPerPeer = 4
	ownBytes       = 4 << 10
	// With RDMA the pool's pages are locked, and only short contiguous runs use the pool, so its buffers are small.
	rdmaPayloadBytes = 64 << 10
	// Over TCP, each message costs a system call. This size, with its headers, just fits one UCX segment, which is four
	// of the kernel's largest packets.
	tcpPayloadBytes = 254 << 10
)

// A buffer holds one message: a header, and then the payload.
type buffer struct {
	bytes []byte
	// mapping is set only in the pool's buffers.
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
	p.memory, err = memfd.Private(int64(poolBuffers * stride))
	if err != nil {
		return p, err
	}
	p.mapping, _, err = c.register(transport.Memory{Host: p.memory})
	if err != nil {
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
// Invariant: read <= sent <= read + the window, both running totals. The window is the same in both directions.
type outbox struct {
	sent, read uint64
	// borrowed counts the pool's buffers that the conn is using.
	borrowed int
	// credit and last have room only for a header.
	own, credit, last buffer
	// full is set from a short Write to the next.
	full bool
	// held is one byte that a full conn accepts but cannot send yet. The watchdog recognises a stalled link by bytes
	// that were written and not read. Without this byte, it would miss a link that has lost only a credit message.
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
	o.full = false
	for left > 0 && c.err == nil {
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
		// The peer may have read the messages before the failure, and a new connection goes on from there.
		return max(offered-left, 0), false, c.err
	}
	o.held, _, _ = transport.Gather(o.held[:0], 1, part, parts)
	o.full = left > 0
	return offered - (left - len(o.held)), o.full, nil
}

// send sends a buffer whose payload is in place.
func (c *conn) send(b *buffer, size int, last bool) {
	header{position: c.out.sent, read: c.in.read, last: last}.append(b.bytes[:0], &c.peerToken)
	c.out.sent += uint64(size)
	c.in.advertised = c.in.read
	b.busy = true
	c.requests++
	c.network.worker.send(c.endpoint, b.bytes[:headerBytes+size], b.mapping, b)
	if b.busy {
		c.network.rearm()
	}
}

// completed implements operation.
func (b *buffer) completed(err error) {
	c := b.conn
	b.busy = false
	if b.mapping != 0 {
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
