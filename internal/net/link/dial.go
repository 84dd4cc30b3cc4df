package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
)

const (
	// A round is given up after a time that doubles from shortestPatience to longestPatience. Each round takes a place in
	// the listen backlog of a peer that is stopped. A lane's first connection gets the longest, since the peer may be starting.
	shortestPatience = 4 * time.Second
	longestPatience  = 32 * time.Second
	// dialAttempts is more than 1 because the acceptor drops a handshake that stalls, as when this process is suspended.
	dialAttempts = 3
)

var errNoAnswer = errors.New("no answer")

// connect starts to dial, unless the peer has been used before.
func (p *Peer) connect() {
	if p.state == unconnected {
		p.dial(0)
	}
}

// dial starts an attempt, which begins to dial after a delay.
func (l *Lane) dial(delay time.Duration) {
	a := l.beginAttempt()
	l.node.goroutines.Go(func() { l.dialRepeatedly(a, delay) })
}

// dialRepeatedly dials until the attempt has ended. It is the watchdog that decides when a link has failed.
func (l *Lane) dialRepeatedly(a *attempt, pause time.Duration) {
	patience := shortestPatience
	for again := true; again; {
		if pause > 0 {
			select {
			case <-time.After(pause):
			case <-a.ctx.Done():
			}
		}
		var choices [][]Route
		if current := l.during(a, func() { choices = l.choices() }); !current {
			return
		}
		began := time.Now()
		err := l.dialFirstNetwork(a, choices, patience)
		if time.Since(began) >= patience {
			patience = min(2*patience, longestPatience)
		}
		again = false
		if err != nil {
			l.during(a, func() { again, pause = l.failAttempt(err), max(transport.NextPause(pause), l.peer.pauseIfLeft(err)) })
		}
	}
}

// dialFirstNetwork connects over the first network that works. Each choice has the routes of one network.
func (l *Lane) dialFirstNetwork(a *attempt, choices [][]Route, patience time.Duration) error {
	n := l.node
	failed, notice := errors.New("the two ranks have no network in common"), &n.fallbackNotice
	for i, routes := range choices {
		network := routes[0].network()
		err := l.dialOnce(a, routes, patience)
		for attempt := 1; attempt < dialAttempts && transport.HungUp(err); attempt++ {
			err = l.dialOnce(a, routes, patience)
		}
		if err == nil && i > 0 {
			notice.Do(func() {
				n.config.Log.Warn("using a slower network", "peer", l.rank, "network", network, "reason", failed)
			})
		}
		if err == nil || errors.Is(err, errOutdated) || errors.Is(err, errLinkClosed) || a.ctx.Err() != nil {
			return err
		}
		failed = fmt.Errorf("%v: %w", network, err)
		if network == transport.SHM {
			notice = n.config.Unshared
		}
	}
	return failed
}

func (l *Lane) dialOnce(a *attempt, routes []Route, patience time.Duration) error {
	if l.isMain() {
		dialing := func() string {
			return fmt.Sprintf("%v, still dialing %s", routes[0].network(), names(routes))
		}
		// Keep any description that is there: a connection from the peer may have been accepted meanwhile.
		l.peer.link.Inspect.CompareAndSwap(nil, &dialing)
	}
	limit := func(longest bool) (context.Context, context.CancelFunc) {
		switch {
		case !routes[0].Reconnects: // The route would be given up for a slower one, only because the peer is stopped.
			return context.WithCancel(a.ctx)
		case longest:
			return context.WithTimeout(a.ctx, longestPatience)
		}
		return context.WithTimeout(a.ctx, patience)
	}
	ctx, cancel := limit(a.first)
	defer cancel()
	s, route, err := l.findPeer(ctx, routes)
	if err != nil {
		return err
	}
	// Unlike the handshake, the greeting tries only one address, so it must not keep the others waiting for long.
	ctx, cancel = limit(a.first && len(routes) == 1)
	defer cancel()
	return l.greet(ctx, a, route, s, false)
}

// findPeer returns an authenticated stream over the first of some routes that leads to the peer.
func (l *Lane) findPeer(ctx context.Context, routes []Route) (transport.Stream, Route, error) {
	d := &routeDialer{Transport: routes[0].Transport, routes: routes, counters: l.counters, results: make([]string, len(routes))}
	s, name, err := l.node.config.Identity.Find(ctx, d, names(routes), l.rank, auth.Data, func(error) {})
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w from %s", errNoAnswer, names(routes))
	}
	if err != nil {
		return nil, Route{}, err
	}
	return s, routes[indexOfName(routes, name)], nil
}

// name distinguishes the routes that lead to one address from different interfaces.
func (r Route) name() string {
	if r.Via == nil {
		return r.Addr
	}
	source, _, _ := net.SplitHostPort(r.Via.Addr())
	return r.Addr + " from " + source
}

func names(routes []Route) string {
	all := make([]string, len(routes))
	for i, route := range routes {
		all[i] = route.name()
	}
	return strings.Join(all, ",")
}

func indexOfName(routes []Route, name string) int {
	return slices.IndexFunc(routes, func(route Route) bool { return route.name() == name })
}

// A routeDialer dials routes by their names, and shows the watchdog what has come of that.
type routeDialer struct {
	transport.Transport
	routes   []Route
	counters *LaneCounters

	mu      sync.Mutex
	results []string
}

func (d *routeDialer) Dial(ctx context.Context, name string) (transport.Stream, error) {
	i, from := indexOfName(d.routes, name), transport.Endpoint(d.Transport)
	if via := d.routes[i].Via; via != nil {
		from = via
	}
	d.record(i, "dial "+name+": no answer", false)
	s, err := from.Dial(ctx, d.routes[i].Addr)
	if err == nil {
		d.record(i, "dial "+name+": connected, but the handshake has not ended", true)
	} else if ctx.Err() == nil {
		d.record(i, describeDial(name, err), true)
	}
	return s, err
}

// describeDial words a socket's error like a route's other results. Go's own text gives the source as "10.0.0.1:0->".
func describeDial(name string, err error) string {
	failed, ok := errors.AsType[*net.OpError](err)
	switch {
	case !ok || transport.OutOfDescriptors(err):
		return err.Error()
	case failed.Timeout():
		return fmt.Sprintf("dial %s: %v", name, errNoAnswer)
	}
	return fmt.Sprintf("dial %s: %v", name, failed.Err)
}

// record sets the result of a route. A first dial's lack of an answer is shown only until there is something better.
func (d *routeDialer) record(route int, result string, final bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if final || d.results[route] == "" {
		d.results[route] = result
	}
	tried := strings.Join(slices.DeleteFunc(slices.Clone(d.results), func(s string) bool { return s == "" }), "; ")
	d.counters.tried.Store(&tried)
}

// failAttempt handles the failure of a round of dials, or of a connection that was accepted. It reports whether the lane
// must try again. Otherwise it has ended the attempt.
func (l *Lane) failAttempt(err error) (again bool) {
	switch {
	case errors.Is(err, errOutdated):
		return true
	case !l.isNeeded():
		l.abandon(err)
	case errors.Is(err, errLaneRefused) || errors.Is(err, errLinkClosed) && l.isMain() || !l.peer.canReconnect():
		l.peer.Break(err)
	default:
		l.counters.tried.Store(new(err.Error()))
		l.beginOutage(err)
		return true
	}
	return false
}
