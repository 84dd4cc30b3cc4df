package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

// Either end may dial a lane. After the handshake of package auth, the two exchange a wire.Greeting, and then open the
// connection. Each end stops reading the lane's last connection before it sends its greeting, so the position in that is
// exact, and nothing that the last connection still delivers is ever read.

// An attempt is one effort to give a lane a connection. A lane has at most one, and a new one cancels the last.
type attempt struct {
	ctx    context.Context
	cancel context.CancelFunc
	// first is set if the lane has never had a connection.
	first bool
}

var (
	errOutdated    = errors.New("the peer has a later connection")
	errLaneRefused = errors.New("the peer has no room for another connection")
	errLinkClosed  = errors.New("the peer has closed the link")
)

func (l *Lane) beginAttempt() *attempt {
	l.endAttempt()
	a := &attempt{first: l.path.connections == 0}
	a.ctx, a.cancel = context.WithCancel(l.node.ctx)
	l.state, l.path.attempt = connecting, a
	if l.isMain() && a.first {
		l.peer.link.Connecting.Store(true)
	}
	return a
}

func (l *Lane) endAttempt() {
	if a := l.path.attempt; a != nil {
		a.cancel()
		l.path.attempt = nil
	}
}

// during calls f with the lock held, unless the attempt has ended. It reports whether it did.
func (l *Lane) during(a *attempt, f func()) bool {
	l.node.owner.Lock()
	defer l.node.owner.FlushAndUnlock()
	current := l.path.attempt == a
	if current {
		f()
	}
	return current
}

// greeting returns this end's greeting. The lane must have no connection.
func (l *Lane) greeting() wire.Greeting {
	return wire.Greeting{
		Lane: uint8(l.number), Checksum: l.node.config.Checksum, Ticket: l.path.ticket,
		Position: l.in.position, Received: l.counters.Received.Load(),
	}
}

// nextTicket returns a ticket above all that the lane has seen. The lower rank's are odd, so that it wins if both ends
// dial at once.
func (l *Lane) nextTicket() uint64 {
	ticket := max(l.path.ticket, l.path.peersTicket)&^1 + 2
	if l.node.Rank() < l.rank {
		ticket++
	}
	return ticket
}

// greet turns a stream that this rank has dialed into the lane's connection. It gives up on the peer's greeting when ctx
// ends. It returns nil if the attempt is over, whether or not that has succeeded.
func (l *Lane) greet(ctx context.Context, a *attempt, route Route, s transport.Stream, planned bool) error {
	drop := func() { _ = s.Close() }
	defer drop()
	defer context.AfterFunc(a.ctx, drop)()
	var own wire.Greeting
	current := l.during(a, func() {
		l.path.ticket = l.nextTicket()
		own = l.greeting()
		own.Planned = planned
	})
	if !current {
		return nil
	}
	stop := context.AfterFunc(ctx, drop)
	_, err := s.Write(own.Bytes())
	var theirs wire.Greeting
	if err == nil {
		theirs, err = wire.ReadGreeting(s)
	}
	if inTime := stop(); !inTime {
		err = errNoAnswer
	}
	switch {
	case err != nil:
		return fmt.Errorf("greeting to %s: %w", route.Addr, err)
	case theirs.Reply == wire.Outdated:
		// The peer's own greeting with that ticket may still be on its way here, and must then be accepted.
		l.during(a, func() { l.path.peersTicket = theirs.Ticket })
		return errOutdated
	case theirs.Reply == wire.LaneRefused:
		return errLaneRefused
	case theirs.Reply != wire.Accepted:
		return errLinkClosed
	case !l.during(a, func() { l.node.openings.Add(1) }):
		return nil
	}
	return l.open(a, route, s, theirs)
}

func (n *Node) accept(t transport.Transport, s transport.Stream, rank int) {
	timeout := time.AfterFunc(longestPatience, func() { _ = s.Close() })
	theirs, err := wire.ReadGreeting(s)
	if inTime := timeout.Stop(); !inTime || err != nil {
		return
	}
	l, a, own := n.decide(rank, theirs)
	// If this fails, so does the first use of the connection.
	_, _ = s.Write(own.Bytes())
	if own.Reply != wire.Accepted {
		return
	}
	defer context.AfterFunc(a.ctx, func() { _ = s.Close() })()
	err = l.open(a, Route{Transport: t}, s, theirs)
	// If the network has no path, the dialer knows that too, and tries another.
	if err != nil && !errors.Is(err, transport.ErrNoPath) {
		l.during(a, func() {
			if again := l.failAttempt(err); again {
				l.dial(transport.ShortestPause)
			}
		})
	}
}

// decide answers a dialer's greeting. If it accepts the connection, the caller must call open.
func (n *Node) decide(rank int, theirs wire.Greeting) (l *Lane, a *attempt, own wire.Greeting) {
	n.owner.Lock()
	defer n.owner.FlushAndUnlock()
	p, number := n.Peer(rank), snapshot.LaneNumber(theirs.Lane).AtPeer()
	if p.state == down {
		return nil, nil, wire.Greeting{Reply: wire.LinkClosed}
	}
	l = p.lane(number)
	if l == nil && number > snapshot.PeersLane && n.peersLanes < n.maxBulkLanes {
		n.peersLanes++
		l = p.addLane(number)
	}
	switch {
	case l == nil || l.state == down:
		return nil, nil, wire.Greeting{Reply: wire.LaneRefused}
	case theirs.Ticket <= l.path.ticket || l.state == connected && !l.control.keeps:
		return nil, nil, wire.Greeting{Reply: wire.Outdated, Ticket: l.path.ticket}
	case l.state == connected:
		if !theirs.Planned {
			l.beginOutage(errors.New(snapshot.LostByPeer))
		}
		l.suspend()
		l.closeRetired()
	}
	if l.state == down { // The last bytes that were read have broken the protocol.
		return nil, nil, wire.Greeting{Reply: wire.LinkClosed}
	}
	l.path.ticket = theirs.Ticket
	a, own = l.beginAttempt(), l.greeting()
	own.Reply = wire.Accepted
	n.openings.Add(1)
	return l, a, own
}

// open turns a stream into the lane's connection, unless the attempt has ended. The route has an address if this rank
// has dialed. The caller must have added to Node.openings.
func (l *Lane) open(a *attempt, route Route, s transport.Stream, theirs wire.Greeting) error {
	n := l.node
	defer n.openings.Done()
	conn, err := route.Transport.Open(s, transport.ConnID(l.rank, uint8(l.number)), route.Addr != "")
	if err != nil {
		return transport.ExplainShortage(err)
	}
	n.owner.Lock()
	defer n.owner.FlushAndUnlock()
	if l.path.attempt != a {
		_ = conn.Close()
		return nil
	}
	l.endAttempt()
	l.closeRetired()
	l.install(conn, route.network(), theirs.Checksum || n.config.Checksum)
	if err := l.resume(theirs); err != nil {
		l.peer.Break(err)
		return nil
	}
	l.notePath(route)
	if l.number > snapshot.PeersLane && l.path.connections == 1 {
		l.queueReceipt() // This tells the owner that both ends have opened the lane.
	}
	l.markReady()
	l.peer.showStarved()
	if l.path.proved {
		l.endDialWait()
	}
	l.peer.feedLanes()
	n.config.Bell.Ring()
	n.config.Log.Info("connected", "peer", l.rank, "network", l.network, "lane", l.number)
	return nil
}

// install makes conn the lane's connection.
func (l *Lane) install(conn transport.Conn, network transport.Network, checksum bool) {
	l.state, l.network, l.guarded, l.unlockable = connected, network, nil, nil
	l.path.connections++
	l.path.routed, _ = conn.(transport.Routed)
	l.control.keeps = network != transport.SHM && l.peer.canReconnect()
	if guardable, ok := conn.(transport.Guardable); ok && !checksum {
		l.guarded = l.counters.count(guardable.Guarded())
	}
	if l.isMain() {
		l.peer.installMain(conn, checksum)
	} else {
		l.unlockable, _ = conn.(transport.Unlockable)
	}
	l.conn = l.counters.count(conn)
	if checksum {
		l.conn = transport.Checked(l.conn)
	}
	if l.in.own == nil {
		l.in.own = make([]byte, ownBufferBytes)
	}
	l.in.noWindows = l.in.noWindows || l.guarded == nil
}

func (p *Peer) installMain(conn transport.Conn, checksum bool) {
	inspect := p.network.String
	if inspector, ok := conn.(transport.Inspector); ok {
		inspect = inspector.Inspect
	}
	p.link.Inspect.Store(&inspect)
	p.link.Connecting.Store(false)
	if puts, ok := conn.(transport.Putter); ok && !checksum {
		p.putter = putter{Putter: puts, connection: p.Connection()}
	}
	// This network may have bulk lanes, although the last had none.
	for q := range p.bulkQueues {
		q.opened = len(q.lanes) > 0
	}
}
