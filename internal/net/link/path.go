package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

// This file chooses the addresses of a lane, and checks the connections that carry traffic: one that has gone silent is
// replaced, and a lane on a detour goes back to its own route.

const (
	// checkInterval is how often the lanes that have been written lately are checked. An idle rank makes no checks.
	checkInterval = 200 * time.Millisecond
	// After a failure, a lane leaves its own route alone for a time that doubles from shortestRetry to longestRetry, since
	// an interface that keeps failing interrupts the lane each time. Twice longestRetry without a failure resets that time.
	shortestRetry = 500 * time.Millisecond
	longestRetry  = 8 * time.Second
	// A lane is quiet once it has received nothing for quietTime. That is less than it takes to find a lane silent.
	quietTime = 2 * checkInterval
)

var errSilent = errors.New("it went silent")

// path is where a lane's connection goes, and what has become of the earlier ones.
type path struct {
	// home is the lane's own route. A lane that this rank does not own gets one when this rank first dials it.
	home Route
	// local and remote are the addresses of the latest connection. detour is set if they are not home's.
	local, remote string
	detour        bool
	// silent is set if the last connection went silent, so that its address is the last to try.
	silent bool
	// routed is the connection, if it can tell when it is cut off. unanswered is set if it said so at the last check.
	routed     transport.Routed
	unanswered bool
	// checkedBytes is how many bytes had been received at the last check of this lane.
	checkedBytes uint64
	// received is the lane's count of bytes at the last check of any lane of the link, and receivedAt is when it changed.
	received   uint64
	receivedAt time.Duration

	attempt *attempt
	// ticket is the highest that the lane has sent or accepted. peersTicket is the peer's, as of its last refusal.
	ticket, peersTicket uint64
	// connections counts those that the lane has had.
	connections int
	// retired is a connection that is no longer used, but is not closed yet.
	retired       transport.Conn
	retiredRouted transport.Routed
	// progress is how far both ends had read when the connection was made. unused counts the connections in a row before
	// it that delivered nothing, whether or not there was anything to deliver.
	progress [2]wire.Position
	unused   int
	// receivedBefore is what the earlier connections have added to LaneCounters.Received.
	receivedBefore uint64

	// proved is set on an owned lane once the peer has opened it, and firstDial while its queue waits for that.
	proved, firstDial bool
	// The lane does not try its own route again before retryAt. returning is set while it dials that.
	retryAt, retryDelay time.Duration
	returning           bool
}

// choices returns the routes to dial, each with a single address. They are grouped by network, and are best first.
func (l *Lane) choices() (choices [][]Route) {
	config, path := &l.node.config, &l.path
	first := l.isMain() && path.connections == 0
	if !l.isNeeded() && l.number != l.load.queue.first {
		// The first lane of a queue may take any address, in case the peer's fastest interfaces are all out of reach.
		return [][]Route{{path.home}}
	}
	for _, network := range config.Routes(l.rank) {
		if !first && !l.mayDial(network) {
			continue
		}
		var routes []Route
		add := func(route Route) {
			if route.network() == network.network() && indexOfName(routes, route.name()) < 0 {
				routes = append(routes, route)
			}
		}
		if path.home.Addr != "" {
			add(path.home)
		}
		if !first && config.BulkRoutes != nil {
			for _, route := range config.BulkRoutes(l.rank, network.network()) {
				add(route)
			}
		}
		for addr := range strings.SplitSeq(network.Addr, ",") {
			add(Route{Transport: network.Transport, Addr: addr, Reconnects: network.Reconnects})
		}
		if path.silent {
			others := slices.DeleteFunc(slices.Clone(routes), path.follows)
			routes = slices.Concat(others, slices.DeleteFunc(routes, func(route Route) bool { return !path.follows(route) }))
		}
		choices = append(choices, routes)
	}
	return choices
}

// mayDial reports whether a network may give the lane a connection, other than the link's first. A new bulk lane over
// shared memory or UCX takes no other network, unless the main lane has left its own.
func (l *Lane) mayDial(network Route) bool {
	if home := l.path.home; !l.isNeeded() && !home.Reconnects && home.network() == l.peer.network {
		return network.network() == home.network()
	}
	return network.Reconnects
}

// follows reports whether the latest connection has the addresses of a route.
func (p *path) follows(route Route) bool {
	return sameHost(route.Addr, p.remote) && (route.Via == nil || sameHost(route.Via.Addr(), p.local))
}

// sameHost compares two addresses without their ports, since a connection that was accepted does not show the peer's.
func sameHost(a, b string) bool {
	hostA, _, errA := net.SplitHostPort(a)
	hostB, _, errB := net.SplitHostPort(b)
	return a == b || errA == nil && errB == nil && hostA == hostB
}

// notePath records where a new connection goes. The route has an address if this rank has dialed.
func (l *Lane) notePath(route Route) {
	p, dialed := &l.path, route.Addr != ""
	var device, local, remote string
	if p.routed != nil {
		device, local, remote = p.routed.Ends()
	}
	p.local, p.remote, p.silent, p.unanswered = local, cmp.Or(route.Addr, remote), false, false
	if p.home.Transport == nil {
		p.home = l.routeTo(route)
	}
	// A bulk lane is taken back by its owner, and the main lane by the end that has dialed the detour.
	mayReturn := l.number.Owned() || l.isMain() && dialed
	p.detour = mayReturn && p.home.Reconnects && p.remote != "" && !p.follows(p.home)
	l.counters.changeStatus(func(status *snapshot.Lane) {
		status.Network, status.Interface, status.Local, status.Remote = l.network.String(), device, local, remote
		status.Detour = p.detour || p.home.network() != route.network()
	})
}

// routeTo returns the route that leads to the other end of the lane's connection. It has no address if there is none.
func (l *Lane) routeTo(taken Route) Route {
	for _, route := range l.node.config.Routes(l.rank) {
		for addr := range strings.SplitSeq(route.Addr, ",") {
			if route.network() == taken.network() && route.Reconnects && sameHost(addr, l.path.remote) {
				return Route{Transport: route.Transport, Addr: addr, Reconnects: true}
			}
		}
	}
	return Route{Transport: taken.Transport}
}

// watch includes the lane in the next check.
func (l *Lane) watch() {
	n := l.node
	l.watched = true
	n.watched = append(n.watched, l)
	switch {
	case n.checkTimer == nil:
		n.checkTimer = time.AfterFunc(checkInterval, n.checkLanes)
	case len(n.watched) == 1:
		n.checkTimer.Reset(checkInterval)
	}
}

// checkLanes checks the lanes that have been written since the last check, or had bytes under way then. It takes the lock.
func (n *Node) checkLanes() {
	n.owner.Lock()
	checks := slices.Grow(n.spareChecks, len(n.watched))
	for _, l := range n.watched {
		l.watched = false
		c := laneCheck{lane: l, routed: l.path.routed}
		// A connection that has just delivered bytes has not been silent for long enough, so the kernel need not be asked.
		if received := l.counters.Received.Load(); received != l.path.checkedBytes && c.routed != nil {
			l.path.checkedBytes, c.delivery = received, transport.UnderWay
		}
		checks = append(checks, c)
	}
	n.watched, n.spareChecks = n.watched[:0], nil
	n.owner.FlushAndUnlock()
	for i := range checks {
		if c := &checks[i]; c.routed != nil && c.delivery != transport.UnderWay {
			c.delivery = c.routed.Delivery()
		}
	}
	n.owner.Lock()
	defer n.owner.FlushAndUnlock()
	for _, c := range checks {
		if l := c.lane; l.state == connected && l.path.routed == c.routed {
			l.check(c.delivery)
		}
	}
	clear(checks)
	n.spareChecks = checks[:0]
}

type laneCheck struct {
	lane     *Lane
	routed   transport.Routed
	delivery transport.Delivery
}

func (l *Lane) check(delivery transport.Delivery) {
	p, now := &l.path, l.node.clock()
	for _, sibling := range l.peer.lanes {
		if received := sibling.counters.Received.Load(); received != sibling.path.received {
			sibling.path.received, sibling.path.receivedAt = received, now
		}
	}
	// A packet that has only just been repeated is unanswered too, so it takes two checks.
	if delivery == transport.Unanswered && p.unanswered {
		l.lose(fmt.Errorf("%w: the other host acknowledges nothing", errSilent))
		l.loseQuietSiblings(now)
		return
	}
	p.unanswered = delivery == transport.Unanswered
	if delivery != transport.Delivered && !l.watched {
		l.watch()
	}
	for _, sibling := range l.peer.lanes {
		sibling.retryHome()
	}
}

// loseQuietSiblings replaces the quiet connections between the same two addresses as one that has gone silent. An idle
// connection cannot tell that it is cut off, so a program that uses them in turn would otherwise wait for each.
func (l *Lane) loseQuietSiblings(now time.Duration) {
	for _, sibling := range l.peer.lanes {
		p := &sibling.path
		if p.routed != nil && now-p.receivedAt >= quietTime && sameHost(p.local, l.path.local) && sameHost(p.remote, l.path.remote) {
			sibling.lose(fmt.Errorf("%w: the other host acknowledges nothing between these addresses", errSilent))
		}
	}
}

func (l *Lane) postponeRetry() {
	p, now := &l.path, l.node.clock()
	if now-p.retryAt > 2*longestRetry {
		p.retryDelay = 0
	}
	p.retryDelay = min(max(2*p.retryDelay, shortestRetry), longestRetry)
	p.retryAt = now + p.retryDelay
}

// retryHome dials the own route of a lane that is on a detour or has been abandoned, if that is due.
func (l *Lane) retryHome() {
	p := &l.path
	switch {
	case p.returning || l.node.clock() < p.retryAt:
	case l.state == unconnected && l.number.Owned():
		l.dial(0)
	case l.state == connected && p.detour:
		p.returning = true
		home := p.home
		l.node.goroutines.Go(func() { l.returnTo(home) })
	}
}

// returnTo moves the lane to a route, if that leads to the peer. The lane keeps its connection until then.
func (l *Lane) returnTo(home Route) {
	n := l.node
	ctx, cancel := context.WithTimeout(n.ctx, shortestPatience)
	defer cancel()
	s, _, err := l.findPeer(ctx, []Route{home})
	var a *attempt
	n.owner.Lock()
	l.path.returning = false
	l.path.retryAt = max(l.path.retryAt, n.clock()+shortestRetry)
	if err == nil && l.state == connected && l.path.detour {
		// The old connection stays open until the peer has the greeting, or the peer would take its end for a failure.
		if l.suspend(); l.state != down {
			a = l.beginAttempt()
		}
	}
	n.owner.FlushAndUnlock()
	if a == nil {
		if err == nil {
			_ = s.Close()
		}
		return
	}
	ctx, cancel = context.WithTimeout(n.ctx, shortestPatience)
	defer cancel()
	if err := l.greet(ctx, a, home, s, true); err != nil {
		l.during(a, func() {
			l.closeRetired()
			if again := l.failAttempt(err); again {
				l.dial(0)
			}
		})
	}
}
