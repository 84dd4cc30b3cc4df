//go:build cgo

package ucx

import (
	"crypto/rand"
	"net"
	"strings"

	"github.com/sluice/sluice/internal/base/memfd"
)

// A token names a conn to the one peer that has been told it.
type token [16]byte

type connState uint8

const (
	opening connState = iota
	open
	closed
)

// A conn implements [transport.Conn], [transport.Putter] and [transport.Inspector].
type conn struct {
	network  *network
	context  *context
	peer     int
	own, far token
	// devices are those that UCX has chosen for it.
	devices []string
	state   connState
	// endpoint is 0 before the greeting and once it has been severed.
	endpoint endpoint
	// err is the first failure. Bytes that came before it can still be read.
	err error

	// memory holds the ring and the conn's own buffers. It is unmapped once the conn
	// is closed and UCX has ended all its requests, of which puts are some.
	memory         []byte
	requests, puts int
	in             inbox
	out            outbox

	// untended and changed say which of the network's queues the conn is in.
	untended, changed bool
}

func (n *network) newConn(peer int) (*conn, error) {
	if err := n.start(); err != nil {
		return nil, err
	}
	window := windowBytes(n.config.Ranks)
	memory, err := memfd.Private(int64(window + ownBytes))
	if err != nil {
		return nil, err
	}
	c := &conn{network: n, context: n.worker.context, peer: peer, memory: memory, in: inbox{ring: memory[:window]}}
	c.out.carve(c, memory[window:])
	_, _ = rand.Read(c.own[:]) // It never fails.
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conns[c.own] = c
	return c, nil
}

func (c *conn) Inspect() string {
	return "ucx " + c.context.Version + " over " + strings.Join(c.devices, ", ")
}

// notify has the next Poll name the peer.
func (c *conn) notify() {
	if !c.changed {
		c.changed = true
		c.network.changed.Push(c)
		c.network.rearm()
	}
}

// tendSoon is how a callback, which may not call UCX, has tend called.
func (c *conn) tendSoon() {
	if !c.untended {
		c.untended = true
		c.network.untended.Push(c)
		c.network.rearm()
	}
}

func (c *conn) tend() {
	c.untended = false
	switch {
	case c.endpoint == 0:
		if c.state == closed && c.requests == 0 && c.memory != nil {
			delete(c.network.conns, c.own)
			memfd.Unmap(c.memory)
			c.memory = nil
		}
	// A peer that has closed drops our puts without a word.
	case c.err != nil, c.in.ended && c.puts > 0, c.state == closed && (c.requests == 0 || c.in.ended):
		c.sever()
	case c.state == open:
		c.returnCredit()
	}
}

// failed implements listener.
func (n *network) failed(ep endpoint, err error) {
	if c := n.byEndpoint[ep]; c != nil {
		c.fail(err)
	}
}

func (c *conn) fail(err error) {
	if c.err == nil {
		c.err = err
		c.notify()
		c.tendSoon()
	}
}

// sever ends the endpoint at once, and with it the puts in both directions.
func (c *conn) sever() {
	c.fail(net.ErrClosed)
	if ep := c.endpoint; ep != 0 {
		c.endpoint = 0
		delete(c.network.byEndpoint, ep)
		c.begin()
		c.network.worker.sever(ep, c)
	}
	c.tendSoon()
}

// begin counts a request, which must end by completed.
func (c *conn) begin() {
	c.requests++
	c.network.rearm()
}

// completed implements operation.
func (c *conn) completed(err error) {
	if c.requests--; err != nil {
		c.fail(err)
	}
	if c.state == closed {
		c.tendSoon()
	}
}

// Close tells the peer where the stream ends. The endpoint stays until that has left,
// unless it has puts, which must stop reading their sources.
func (c *conn) Close() error {
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if c.state == closed {
		return net.ErrClosed
	}
	if c.state = closed; c.err == nil {
		c.send(&c.out.last, 0, true)
		c.begin()
		n.worker.flush(c.endpoint, c)
	}
	if c.puts > 0 || c.requests == 0 {
		c.sever()
	}
	c.tendSoon()
	return nil
}
