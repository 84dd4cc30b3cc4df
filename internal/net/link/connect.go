package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
)

// After the handshake, the dialer and then the acceptor each send one byte that holds these flags.
const (
	bitAccepted = 1 << iota
	bitChecksum
)

// dialAttempts is more than 1 because the acceptor drops a handshake that stalls, as when this process is suspended.
const dialAttempts = 3

// errPeerDialWins means that the peer is dialing too, and that its connection is the one to keep.
var errPeerDialWins = errors.New("the peer is dialing too")

// connect starts to dial, unless the peer has been used before.
func (p *Peer) connect() {
	if p.state != unconnected {
		return
	}
	p.state = dialing
	p.counters.Connecting.Store(true)
	n := p.node
	n.goroutines.Go(func() {
		if err := n.dial(p); err != nil {
			n.owner.Lock()
			defer n.owner.FlushAndUnlock()
			if p.state == dialing {
				p.Break(err)
			}
		}
	})
}

func (n *Node) dial(p *Peer) error {
	var failed error
	notice := &n.fallbackNotice
	for _, route := range n.config.Routes(p.rank) {
		err := n.dialRoute(p, route)
		for attempt := 1; attempt < dialAttempts && hungUp(err); attempt++ {
			err = n.dialRoute(p, route)
		}
		switch {
		case errors.Is(err, errPeerDialWins):
			return nil
		case err == nil:
			if failed != nil {
				notice.Do(func() {
					n.config.Log.Warn("using a slower network", "peer", p.rank, "network", route.Transport.Network(), "reason", failed)
				})
			}
			return nil
		}
		failed = fmt.Errorf("%v: %w", route.Transport.Network(), err)
		if route.Transport.Network() == transport.SHM {
			notice = n.config.Unshared
		}
	}
	if failed == nil {
		return errors.New("the two ranks have no network in common")
	}
	return failed
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// options returns the bits that this rank asks for.
func (n *Node) options() byte {
	if n.config.Checksum {
		return bitChecksum
	}
	return 0
}

func (n *Node) dialRoute(p *Peer, route Route) error {
	dialing := func() string { return fmt.Sprintf("%v, still dialing %s", route.Transport.Network(), route.Addr) }
	// Keep any description that is there: a connection from the peer may have been accepted meanwhile.
	p.counters.Inspect.CompareAndSwap(nil, &dialing)
	s, err := n.config.Identity.Dial(n.ctx, route.Transport, route.Addr, p.rank, auth.Data)
	if err != nil {
		return err
	}
	drop := func() { _ = s.Close() }
	defer drop()
	defer context.AfterFunc(n.ctx, drop)()
	bits := []byte{n.options()}
	if _, err := s.Write(bits); err != nil {
		return err
	}
	if _, err := io.ReadFull(s, bits); err != nil {
		return err
	}
	if bits[0]&bitAccepted == 0 {
		return errPeerDialWins
	}
	if n.claimOpening(p.rank, true, opening) {
		return n.open(route.Transport, s, p.rank, true, bits[0])
	}
	return nil
}

func (n *Node) accept(t transport.Transport, s transport.Stream, rank int) {
	bits := []byte{0}
	if _, err := io.ReadFull(s, bits); err != nil {
		return
	}
	next := opening
	if t.Network() == transport.UCX {
		next = openingUCX
	}
	// When two ranks dial each other at once, the connection that the lower rank dialed is kept.
	if !n.claimOpening(rank, rank < n.Rank(), next) {
		_, _ = s.Write([]byte{0})
		return
	}
	bits[0] |= bitAccepted | n.options()
	// If this fails, so does the first use of the connection.
	_, _ = s.Write(bits)
	_ = n.open(t, s, rank, false, bits[0]) // Only the dialer tries another route.
}

// claimOpening reports whether the caller's connection becomes the peer's, in which case the caller must call open. If
// overDialing is set, the connection is accepted even while this rank is dialing the peer.
func (n *Node) claimOpening(rank int, overDialing bool, next connState) bool {
	n.owner.Lock()
	defer n.owner.FlushAndUnlock()
	p := n.Peer(rank)
	if free := p.state == unconnected || p.state == dialing && overDialing || p.state == openingUCX && next == opening; !free {
		return false
	}
	p.state = next
	p.counters.Connecting.Store(true)
	n.openings.Add(1)
	return true
}

// open turns a stream into the peer's connection. It returns an error only if another route is worth trying.
func (n *Node) open(t transport.Transport, s transport.Stream, rank int, dialed bool, bits byte) error {
	defer n.openings.Done()
	conn, err := t.Open(s, rank, dialed)
	n.owner.Lock()
	defer n.owner.FlushAndUnlock()
	p := n.Peer(rank)
	switch {
	case errors.Is(err, transport.ErrNoPath):
		if dialed && p.state == opening {
			p.state = dialing
		}
		return err
	case err != nil:
		p.Break(fmt.Errorf("%v: %w", t.Network(), transport.ExplainShortage(err)))
		return nil
	case p.state == down:
		_ = conn.Close()
		return nil
	}
	inspect := t.Network().String
	if inspector, ok := conn.(transport.Inspector); ok {
		inspect = inspector.Inspect
	}
	p.counters.Inspect.Store(&inspect)
	if bits&bitChecksum == 0 {
		p.putter, _ = conn.(transport.Putter)
		if guardable, ok := conn.(transport.Guardable); ok {
			p.guarded = p.counters.count(guardable.Guarded())
		}
	}
	conn = p.counters.count(conn)
	if bits&bitChecksum != 0 {
		conn = transport.Checked(conn)
	}
	p.state, p.conn, p.network = connected, conn, t.Network()
	p.in.own = make([]byte, ownBufferBytes)
	p.counters.Connecting.Store(false)
	n.markReady(rank)
	n.config.Bell.Ring()
	n.config.Log.Info("connected", "peer", rank, "network", p.network)
	return nil
}
