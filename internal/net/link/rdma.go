package link

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/transport"
)

// Unlike frames, RDMA writes belong to one connection, and end with it. Each end revokes a connection that it has lost
// before it reads the next. So a frame that is posted once a put has failed is read only when that put can no longer
// land.

var (
	errNoRDMA   = errors.New("the connection has no RDMA writes, or -gex:cksum asks for checksums on every byte")
	errRDMALost = errors.New("the connection that had RDMA writes has been lost")
)

// A Connection identifies one of the connections that a main lane has had. It is the same at both ends.
type Connection uint64

// putter is the main lane's latest connection that supports RDMA writes. It is kept after that ends, for Revoke.
type putter struct {
	transport.Putter
	connection Connection
}

// Connection returns the main lane's connection, or 0 if it has none now.
func (p *Peer) Connection() Connection {
	if p.state != connected {
		return 0
	}
	return Connection(p.path.ticket)
}

// LostRDMA reports whether the link has had a connection with RDMA writes, and has none now.
func (p *Peer) LostRDMA() bool {
	return p.putter.Putter != nil && p.putter.connection != p.Connection()
}

// CanPut returns why the link cannot carry RDMA writes now, or nil. Set onDevice to ask about GPU memory.
func (p *Peer) CanPut(onDevice bool) error {
	switch {
	case p.putter.Putter == nil:
		return errNoRDMA
	case p.LostRDMA():
		return errRDMALost
	}
	return p.putter.CanPut(onDevice)
}

// Put starts an RDMA write, as [transport.Putter] describes. CanPut must have returned nil, and LostRDMA must be false.
// The watchdog counts the bytes as in flight until the peer has learned of them and called Landed.
func (p *Peer) Put(key []byte, offset int64, from transport.Registration, src transport.Memory, done func(error)) {
	p.counters.Sent.Add(uint64(src.Bytes()))
	p.putter.Put(key, offset, from, src, done)
	p.markActive()
}

// PutFailed ends the connection of a put that has failed, unless that has ended already.
func (p *Peer) PutFailed(over Connection, err error) {
	if over == p.Connection() {
		p.lose(fmt.Errorf("an RDMA write failed: %w", err))
	}
}

// Landed counts bytes that have arrived by the peer's RDMA writes. Those of an earlier connection are left out, since the
// peer has taken them off its own count when it reconnected.
func (p *Peer) Landed(over Connection, bytes int64) {
	if over == p.Connection() {
		p.counters.Received.Add(uint64(bytes))
	}
}

// Revoke makes sure that no more bytes of the peer's RDMA writes arrive. The main lane must have no connection.
func (p *Peer) Revoke() {
	if p.putter.Putter != nil {
		p.putter.Revoke()
	}
}

// DropError returns the error that was given to Drop, or nil.
func (p *Peer) DropError() *fault.Error { return p.out.dropped }

// Sent returns the item with a number, if it is completely written and not yet acknowledged. Otherwise it returns nil.
func (p *Peer) Sent(number uint64) *Item {
	if number < p.out.acknowledged || number >= p.out.sent.item {
		return nil
	}
	return p.out.item(number)
}

// Number returns the number by which the peer knows an item that has arrived over the main lane.
func (it *Item) Number() uint64 { return it.number }

// Withdrawn reports whether the item has failed, here or at the peer.
func (it *Item) Withdrawn() bool { return it.err != nil }

// TakeTrace returns the trace of the incoming item, or nil. It is for an operation that outlasts its item: the caller
// then calls the trace's methods in the link's place.
func (l *Lane) TakeTrace() IncomingTrace {
	last := len(l.in.traced) - 1
	if last < 0 || l.in.traced[last].number != l.Incoming() {
		return nil
	}
	trace := l.in.traced[last].trace
	l.in.traced = l.in.traced[:last]
	return trace
}
