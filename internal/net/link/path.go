package link

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

// This file chooses the addresses of a lane, and takes a lane that is on a detour back to its own route.

const (
	// After a failure, a lane leaves its own route alone for a time that doubles from shortestRetry to longestRetry, since
	// an interface that keeps failing interrupts the lane each time. Twice longestRetry without a failure resets that time.
	shortestRetry = 500 * time.Millisecond
	longestRetry  = 8 * time.Second
)

// path is where a lane's connection goes, and what has become of the earlier ones.
type path struct {
	// home is the lane's own route. A lane that this rank does not own gets one when this rank first dials it.
	home Route
	// local and remote are the addresses of the latest connection. detour is set if they are not home's.
	local, remote string
	detour        bool
	// silent is set if the last connection went silent, so that its address is the last to try.
	silent bool
	// routed is the connection, if it can tell when it is cut off.
	routed transport.Routed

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

	// proved is set on an owned lane once the peer has opened it, and awaited while its queue waits for it to connect.
	proved, awaited bool
	// The lane does not try its own route again before retryAt. returning is set while it dials that.
	retryAt, retryDelay time.Duration
	returning           bool
}

// choices returns the routes to dial, each with a single address. They are grouped by network, and are best first.
func (l *Lane) choices() (choices [][]Route) {
	config, path := &l.node.config, &l.path
	first := l.isMain() && path.connections == 0
	// The first lane of a queue may take any address, in case the peer's fastest interfaces are all out of reach, or the
	// link has left a network that cannot reconnect.
	mayStray := path.home.Reconnects || path.home.Transport != nil && path.home.network() != l.peer.network
	if !l.isNeeded() && (l.number != l.load.queue.first || !mayStray) {
		return [][]Route{path.home.split()}
	}
	for _, network := range config.Routes(l.rank) {
		if !first && !network.Reconnects {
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
		for _, route := range network.split() {
			add(route)
		}
		if path.silent {
			others := slices.DeleteFunc(slices.Clone(routes), path.follows)
			routes = slices.Concat(others, slices.DeleteFunc(routes, func(route Route) bool { return !path.follows(route) }))
		}
		choices = append(choices, routes)
	}
	return choices
}

// split returns a route for each of r's addresses.
func (r Route) split() (routes []Route) {
	for _, r.Addr = range strings.Split(r.Addr, ",") {
		routes = append(routes, r)
	}
	return routes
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
	p.local, p.remote, p.silent, l.checks.unanswered = local, cmp.Or(route.Addr, remote), false, false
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
	for _, network := range l.node.config.Routes(l.rank) {
		for _, route := range network.split() {
			if route.network() == taken.network() && route.Reconnects && sameHost(route.Addr, l.path.remote) {
				return route
			}
		}
	}
	return Route{Transport: taken.Transport}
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
