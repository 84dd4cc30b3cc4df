package shm

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/net/transport/epoll"
)

// The shared memory is a page of counters and flags, each on cache lines of its
// own, and then the bytes of the two rings.
const (
	ringBytes = 64 << 10
	// Each end tells the other of every step, so that both copy at once. No step wraps.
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
	// A flag is set by an end that wants a knock when the other moves the ring.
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
	peer    int
	socket  *epoll.Socket
	memory  []byte
	in, out ring

	// read and written are this end's places in the rings. The peer learns of the former
	// a step at a time, and limit is how far out may be written by what it last told us.
	// A small frame thus moves no cache line of the reader's to the writer.
	read, written, limit uint64

	// polled is set once Poll has met the connection.
	polled bool
	// seen is in.written as Poll last reported it.
	seen uint64
	// full is set from a short write until Poll reports room.
	full bool
	// socketErr is why the socket ended, and reported whether Poll has said so.
	socketErr error
	reported  bool
	scratch   [64]byte
}

func newConn(t *Transport, peer int, socket *epoll.Socket, memory []byte, dialed bool) *conn {
	c := &conn{owner: t, peer: peer, socket: socket, memory: memory, in: newRing(memory, 0), out: newRing(memory, 1)}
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
		if n, c.read = n+step, c.read+uint64(step); c.read%stepBytes == 0 {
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
				if c.limit = c.out.read.Load() + ringBytes; c.limit-c.written > ringBytes {
					return 0, false, errCorrupt
				}
			}
			step := copy(c.out.data[c.written%ringBytes:][:min(c.limit-c.written, stepBytes-c.written%stepBytes)], part)
			n, c.written, part, full = n+step, c.written+uint64(step), part[step:], step == 0
			if c.written%stepBytes == 0 {
				c.out.written.Store(c.written)
			}
		}
	}
	if n > 0 {
		c.out.written.Store(c.written)
		c.wakePeer(c.out.readerSleeps)
	}
	if c.full = full; c.full && c.owner.armed {
		if c.requestWakeup(); c.hasRoom() {
			c.owner.rearm()
		}
	}
	return n, c.full, nil
}

var wakeupByte = [][]byte{{0}}

// wakePeer wakes the peer if it asked for that. A full socket holds knocks enough,
// and a broken one is noticed by reading it.
func (c *conn) wakePeer(sleeps *atomic.Uint64) {
	if sleeps.Load() != 0 && sleeps.Swap(0) != 0 {
		_, _, _ = c.socket.Write(wakeupByte)
	}
}

func (c *conn) drainSocket() {
	for c.socketErr == nil {
		n, err := c.socket.Read(c.scratch[:])
		if c.socketErr = err; n == 0 {
			return
		}
	}
}

func (c *conn) hasRoom() bool { return c.written-c.out.read.Load() < ringBytes }

func (c *conn) changed() bool {
	return c.in.written.Load() != c.seen || c.full && c.hasRoom() || c.socketErr != nil && !c.reported || !c.polled
}

func (c *conn) markReported() {
	if !c.polled {
		// Poll may have taken the socket's events before it knew of c.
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
