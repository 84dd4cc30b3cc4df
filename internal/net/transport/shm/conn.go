package shm

import (
	"errors"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/epoll"
)

// The shared memory is a page of counters and flags, each on its own cache lines, and then the bytes of the two rings.
const (
	ringBytes = 64 << 10
	// Each end publishes its position at every multiple of stepBytes, so that both can copy at once. A step, which is
	// one memcpy, stops at the next multiple, so it never wraps around.
	stepBytes   = ringBytes / 4
	wordStride  = 128
	headerBytes = 4096
	sharedBytes = headerBytes + 2*ringBytes
)

var errCorrupt = errors.New("the peer damaged the shared ring")

// A ring has one writer and one reader.
//
// Invariant: read <= written <= read+ringBytes, and neither ever decreases.
type ring struct {
	written, read *atomic.Uint64
	// An end sets its flag to be woken when the other end advances the ring.
	readerSleeps, writerSleeps *atomic.Uint64
	data                       []byte
}

func newRing(memory []byte, index int) ring {
	word := func(i int) *atomic.Uint64 { return memfd.Word(memory, (4*index+i)*wordStride) }
	return ring{
		written: word(0), read: word(1), readerSleeps: word(2), writerSleeps: word(3),
		data: memory[headerBytes+index*ringBytes:][:ringBytes],
	}
}

type conn struct {
	owner   *Transport
	id      int
	socket  *epoll.Socket
	memory  []byte
	in, out ring

	// read and written are this end's positions in the rings. read is published only every stepBytes, and limit caches
	// how far this end may write. So a small frame causes no cache miss on the reader's position.
	read, written, limit uint64

	// unlocked is set while another thread may be using the connection. The Transport then leaves it alone.
	unlocked bool
	// polled is set once Poll has seen the connection, and cleared if it may have missed an event of the socket.
	polled bool
	// seen is in.written as Poll last reported it.
	seen uint64
	// full is set from a short write until Poll reports room.
	full bool
	// socketErr is why the socket ended. reported is set once Poll has reported that.
	socketErr error
	reported  bool
	scratch   [64]byte
}

func newConn(t *Transport, id int, socket *epoll.Socket, memory []byte, dialed bool) *conn {
	c := &conn{owner: t, id: id, socket: socket, memory: memory, in: newRing(memory, 0), out: newRing(memory, 1)}
	if dialed {
		c.in, c.out = c.out, c.in
	}
	return c
}

func (c *conn) Read(p []byte) (n int, err error) {
	for n < len(p) {
		available := c.in.written.Load() - c.read
		if available > ringBytes {
			return 0, errCorrupt
		}
		if available == 0 {
			break
		}
		step := copy(p[n:], c.in.data[c.read%ringBytes:][:min(available, stepBytes-c.read%stepBytes)])
		n += step
		c.read += uint64(step)
		if c.read%stepBytes == 0 {
			c.in.read.Store(c.read)
			c.wakePeer(c.in.writerSleeps)
		}
	}
	if n == 0 {
		return 0, c.socketErr
	}
	return n, nil
}

func (c *conn) Write(parts [][]byte) (n int, full bool, err error) {
	if c.socketErr != nil {
		return 0, false, c.socketErr
	}
	for _, part := range parts {
		for len(part) > 0 && !full {
			if c.written == c.limit {
				c.limit = c.out.read.Load() + ringBytes
				if c.limit-c.written > ringBytes {
					return 0, false, errCorrupt
				}
			}
			step := copy(c.out.data[c.written%ringBytes:][:min(c.limit-c.written, stepBytes-c.written%stepBytes)], part)
			n += step
			c.written += uint64(step)
			part, full = part[step:], step == 0
			if c.written%stepBytes == 0 {
				c.out.written.Store(c.written)
			}
		}
	}
	if n > 0 {
		c.out.written.Store(c.written)
		c.wakePeer(c.out.readerSleeps)
	}
	c.full = full
	if c.full && !c.unlocked && c.owner.armed {
		c.requestWakeup()
		if c.hasRoom() {
			c.owner.rearm()
		}
	}
	return n, c.full, nil
}

// Unlock implements transport.Unlockable.
func (c *conn) Unlock() { c.unlocked = true }

// Relock implements transport.Unlockable. It makes up for an Arm that has skipped the connection.
func (c *conn) Relock() {
	c.unlocked = false
	if c.owner.armed {
		c.requestWakeup()
		if c.changed() {
			c.owner.rearm()
		}
	}
}

var wakeupByte = [][]byte{{0}}

// wakePeer wakes the peer if it asked for that. Errors do not matter: a full socket will wake the peer anyway, and a
// broken one is noticed by reading it.
func (c *conn) wakePeer(sleeps *atomic.Uint64) {
	if sleeps.Load() == 0 {
		return
	}
	if asked := sleeps.Swap(0); asked != 0 {
		_, _, _ = c.socket.Write(wakeupByte)
	}
}

func (c *conn) drainSocket() {
	if c.unlocked {
		c.polled = false
		return
	}
	for c.socketErr == nil {
		n, err := c.socket.Read(c.scratch[:])
		c.socketErr = err
		if n == 0 {
			return
		}
	}
}

func (c *conn) hasRoom() bool { return c.written-c.out.read.Load() < ringBytes }

func (c *conn) changed() bool {
	return c.in.written.Load() != c.seen || c.full && c.hasRoom() || c.socketErr != nil && !c.reported || !c.polled
}

// prefetch fetches the line in which the next frame will start, so that its cache miss overlaps that of the position.
func (c *conn) prefetch() { cpu.Prefetch(&c.in.data[c.read%ringBytes]) }

func (c *conn) markReported() {
	if !c.polled {
		// Poll may have consumed the socket's events before c was in its list, or while c was unlocked.
		c.polled = true
		c.drainSocket()
	}
	c.seen, c.reported = c.in.written.Load(), c.socketErr != nil
	c.full = c.full && !c.hasRoom()
}

func (c *conn) requestWakeup() {
	if c.in.readerSleeps.Load() == 0 {
		c.in.readerSleeps.Store(1)
	}
	if c.full {
		c.out.writerSleeps.Store(1)
	}
}

func (c *conn) Close() error {
	c.owner.update(func(conns []*conn) []*conn {
		return slices.DeleteFunc(conns, func(other *conn) bool { return other == c })
	})
	memfd.Unmap(c.memory)
	return c.socket.Close()
}

// Guarded implements transport.Guardable.
func (c *conn) Guarded() transport.Conn { return guarded{c} }

// guarded survives a fault because a conn advances its position in a ring only after it has copied a step.
type guarded struct{ *conn }

func (g guarded) Read(p []byte) (n int, err error) {
	before := g.read
	_, faulted := memfd.Guard(func() { n, err = g.conn.Read(p) })
	switch {
	case !faulted:
		return n, err
	case g.read == before:
		return 0, syscall.EFAULT
	}
	return int(g.read - before), nil
}

func (g guarded) Write(parts [][]byte) (n int, full bool, err error) {
	before := g.written
	_, faulted := memfd.Guard(func() { n, full, err = g.conn.Write(parts) })
	if !faulted {
		return n, full, err
	}
	g.out.written.Store(g.written)
	g.wakePeer(g.out.readerSleeps)
	return int(g.written - before), false, syscall.EFAULT
}
