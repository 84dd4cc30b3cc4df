//go:build cgo

package ucx

import (
	"crypto/rand"
	"net"
	"strings"

	"github.com/sluice/sluice/internal/base/memfd"
)

// A token is the random identifier of a conn. Only the conn's peer knows it, and puts it in every message.
type token [16]byte

type connState uint8

const (
	opening connState = iota
	open
	closed
)

// A conn implements [transport.Conn], [transport.Putter] and [transport.Inspector].
type conn struct {
	network          *network
	context          *context
	id               int
	token, peerToken token
	// devices are the network devices that UCX has chosen for the conn.
	devices []string
	state   connState
	// endpoint is 0 before the first message is sent, and after forceClose.
	endpoint endpoint
	// main is the conn that owns the endpoint, if this is a bulk lane's. bulk holds those that use this conn's (bulk.go).
	main *conn
	bulk []*conn
	// err is the first failure. Bytes that came before it can still be read.
	err error

	// memory holds the inbox's ring and the conn's own buffers. It is unmapped once the conn is closed and UCX has
	// completed all its requests. puts counts the unfinished RDMA writes, which requests includes.
	memory         []byte
	requests, puts int
	in             inbox
	out            outbox

	// deferred and changed say which of the network's queues the conn is in.
	deferred, changed bool
}

func (n *network) newConn(id int) (*conn, error) {
	if err := n.start(); err != nil {
		return nil, err
	}
	window := windowBytes(n.config.Ranks)
	memory, err := memfd.Private(int64(window + ownBytes))
	if err != nil {
		return nil, err
	}
	c := &conn{network: n, context: n.worker.context, id: id, memory: memory, in: inbox{ring: memory[:window]}}
	c.out.initBuffers(c, memory[window:])
	_, _ = rand.Read(c.token[:]) // It never fails.
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conns[c.token] = c
	return c, nil
}

func (c *conn) Inspect() string {
	return "ucx " + c.context.Version + " over " + strings.Join(c.devices, ", ")
}

// notify makes the next Poll report the conn.
func (c *conn) notify() {
	if !c.changed {
		c.changed = true
		c.network.changed.Push(c)
		c.network.rearm()
	}
}

// deferWork schedules doDeferredWork. It is for UCX's callbacks, which must not call UCX.
func (c *conn) deferWork() {
	if !c.deferred {
		c.deferred = true
		c.network.deferred.Push(c)
		c.network.rearm()
	}
}

func (c *conn) doDeferredWork() {
	c.deferred = false
	switch {
	case c.endpoint == 0:
		if c.state == closed && c.requests == 0 && c.memory != nil {
			delete(c.network.conns, c.token)
			memfd.Unmap(c.memory)
			c.memory = nil
		}
	// A peer that has closed drops RDMA writes silently, so they would never complete.
	case c.err != nil, c.in.ended && c.puts > 0, c.state == closed && (c.requests == 0 || c.in.ended):
		c.forceClose()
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
		c.deferWork()
		for _, other := range c.bulk {
			other.fail(err)
		}
	}
}

// forceClose ends the endpoint at once, and with it the RDMA writes in both directions. A bulk lane's conn only stops
// using it.
func (c *conn) forceClose() {
	c.fail(net.ErrClosed)
	ep := c.endpoint
	c.endpoint = 0
	switch {
	case ep == 0:
	case c.main != nil:
		c.returnEndpoint()
	default:
		delete(c.network.byEndpoint, ep)
		c.beginRequest()
		c.network.worker.forceClose(ep, c)
	}
	c.deferWork()
}

// beginRequest counts a request, which must end with a call of completed.
func (c *conn) beginRequest() {
	c.requests++
	c.network.rearm()
}

// completed implements operation.
func (c *conn) completed(err error) {
	c.requests--
	if err != nil {
		c.fail(err)
	}
	if c.state == closed {
		c.deferWork()
	}
}

// Close sends the peer a last message with the stream's length, and keeps the endpoint until that has been sent. With
// RDMA writes under way it ends the endpoint at once, because they must stop reading their sources.
func (c *conn) Close() error {
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if c.state == closed {
		return net.ErrClosed
	}
	c.state = closed
	if c.err == nil {
		c.send(&c.out.last, 0, true)
		if c.main == nil {
			c.endBulkConns()
			c.beginRequest()
			n.worker.flush(c.endpoint, c)
		}
	}
	if c.puts > 0 || c.requests == 0 {
		c.forceClose()
	}
	c.deferWork()
	return nil
}
