// Package sim is an in-memory network for tests. It blocks only on a sync.Cond, so it works under testing/synctest.
//
//   - sim.go has the endpoints, stream.go their connections, and rdma.go RDMA writes.
//   - fault.go has the faults of a whole endpoint, and break.go those that end one connection at a chosen byte.
//   - interface.go has endpoints with several addresses, each of which can be slow or down. guarded.go lets
//     their connections use memory that may fault.
package sim

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/net/transport"
)

// A Network connects endpoints.
type Network struct {
	// capacity is how many unread bytes each direction of a Conn holds.
	capacity int

	// mu guards everything in this package. changed is broadcast after any change.
	mu        sync.Mutex
	changed   sync.Cond
	endpoints []*Endpoint
	writeHook writeHook
	// plan chooses the Break of each connection. breaks counts those that have occurred.
	plan   func(dialer, acceptor *Endpoint) *Break
	breaks int
}

// NewNetwork returns a network whose connections hold capacity unread bytes.
func NewNetwork(capacity int) *Network {
	n := &Network{capacity: capacity}
	n.changed.L = &n.mu
	return n
}

// An Endpoint implements [transport.Transport] and [transport.Registrar].
type Endpoint struct {
	network *Network
	bell    transport.Bell
	// interfaces has one for each address. The Conns of a routed endpoint implement transport.Routed.
	interfaces []networkInterface
	routed     bool

	closed, held, armed bool
	backlog             []*stream
	streams             []*stream
	// A suspended endpoint cannot write. Every dial to or from a firewalled one is refused.
	suspended, firewalled bool
	// readLimit is how many bytes each Conn may read, if readLimited is set.
	readLimited bool
	readLimit   int
	// ignored and severed list the peers that Ignore and Sever were called for.
	ignored, severed []int
	// ready holds the ids for the next Poll.
	ready []int

	registered map[string][]byte
	keys       int
	puts       []put
}

// Listen adds an endpoint. bell may be nil if it is not used as a Transport.
func (n *Network) Listen(bell transport.Bell) *Endpoint {
	n.mu.Lock()
	defer n.mu.Unlock()
	e := &Endpoint{network: n, bell: bell, registered: map[string][]byte{}}
	e.interfaces = []networkInterface{{addr: strconv.Itoa(len(n.endpoints))}}
	n.endpoints = append(n.endpoints, e)
	return e
}

func (e *Endpoint) lock() (unlock func()) {
	e.network.mu.Lock()
	return e.network.mu.Unlock
}

// Hold stops the endpoint from accepting and reading, or lets it continue. Its peers see a stopped process.
func (e *Endpoint) Hold(held bool) {
	defer e.lock()()
	e.held = held
	for _, s := range e.streams {
		s.notify()
	}
	e.network.changed.Broadcast()
}

// Cut resets every connection of the endpoint, which keeps listening.
func (e *Endpoint) Cut() {
	defer e.lock()()
	for len(e.streams) > 0 {
		e.streams[0].abort()
	}
}

// Kill simulates the death of the endpoint's process. Dials to it are refused, its connections with unread bytes are
// reset, and the others are closed in order.
func (e *Endpoint) Kill() {
	_ = e.Close()
	defer e.lock()()
	for len(e.streams) > 0 {
		e.streams[0].close()
	}
}

// Addr implements transport.Endpoint.
func (e *Endpoint) Addr() string {
	defer e.lock()()
	addrs := make([]string, len(e.interfaces))
	for i := range addrs {
		addrs[i] = e.interfaces[i].addr
	}
	return strings.Join(addrs, ",")
}

// Dial implements transport.Endpoint.
func (e *Endpoint) Dial(ctx context.Context, addr string) (transport.Stream, error) {
	defer e.lock()()
	target, number := e.network.find(addr)
	if target == nil {
		return nil, fmt.Errorf("dial %s: %w", addr, transport.ErrRefused)
	}
	near := &stream{owner: e, via: &e.interfaces[number%len(e.interfaces)], dialed: true}
	far := &stream{owner: target, via: &target.interfaces[number]}
	near.far, far.far = far, near
	if err := near.awaitPath(ctx); err != nil {
		return nil, fmt.Errorf("dial %s: %w", addr, err)
	}
	if e.closed {
		return nil, net.ErrClosed
	}
	if target.closed || e.firewalled || target.firewalled {
		return nil, fmt.Errorf("dial %s: %w", addr, transport.ErrRefused)
	}
	near.planBreak()
	e.streams = append(e.streams, near)
	target.streams, target.backlog = append(target.streams, far), append(target.backlog, far)
	e.network.changed.Broadcast()
	return near, nil
}

// Accept implements transport.Endpoint.
func (e *Endpoint) Accept() (transport.Stream, error) {
	defer e.lock()()
	for !e.closed && (e.held || len(e.backlog) == 0) {
		e.network.changed.Wait()
	}
	if e.closed {
		return nil, net.ErrClosed
	}
	s := e.backlog[0]
	e.backlog = e.backlog[1:]
	return s, nil
}

// Close implements transport.Endpoint.
func (e *Endpoint) Close() error {
	defer e.lock()()
	for _, s := range e.backlog {
		s.abort()
	}
	e.closed, e.backlog = true, nil
	e.network.changed.Broadcast()
	return nil
}

// Network implements transport.Transport.
func (*Endpoint) Network() transport.Network { return transport.Sim }

// Open implements transport.Transport.
func (e *Endpoint) Open(s transport.Stream, id int, _ bool) (transport.Conn, error) {
	peer := transport.PeerOf(id)
	own, ok := s.(*stream)
	if !ok {
		_ = s.Close()
		return nil, fmt.Errorf("a %T is not a simulated stream", s)
	}
	defer e.lock()()
	c := &conn{stream: new(*own)}
	c.opened, c.id, c.peer = true, id, peer
	// As with a socket, closing the stream from now on leaves the Conn alone.
	own.far.far, own.closed = c.stream, true
	if at := slices.Index(e.streams, own); at >= 0 {
		e.streams[at] = c.stream
	}
	if slices.Contains(e.severed, peer) {
		c.abort()
	}
	if e.routed {
		return routedConn{c}, nil
	}
	return c, nil
}

// Poll implements transport.Transport.
func (e *Endpoint) Poll(ready func(id int)) {
	e.network.mu.Lock()
	ids, finished := e.ready, e.finishPuts()
	e.ready = nil
	e.network.mu.Unlock()
	for _, id := range ids {
		ready(id)
	}
	for _, p := range finished {
		p.done(p.err)
	}
}

// Arm implements transport.Transport.
func (e *Endpoint) Arm() {
	defer e.lock()()
	e.armed = true
	if len(e.ready)+len(e.puts) > 0 {
		e.ring()
	}
}

// Disarm implements transport.Transport.
func (e *Endpoint) Disarm() {
	defer e.lock()()
	e.armed = false
}

func (e *Endpoint) ring() {
	if e.armed {
		e.armed = false
		e.bell.Ring()
	}
}
