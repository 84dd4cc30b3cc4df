package monitor

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
)

// A route says how to dial a rank.
//
// Once an address has reached the rank, it is dialed first, and only its errors count. The rank's other addresses may
// lead nowhere or to another host, so their silence must not delay a refusal, and their refusals prove nothing. They
// are dialed only when the known address is slow, or goes on refusing, as after the loss of an interface.
type route struct {
	// known and others are lists of addresses. Until the rank has been reached, known has all of them.
	known, others string
	// refusalEndsDial is set if a failure of the known address ends the dial at once. Otherwise the others get patience.
	refusalEndsDial bool
	// The others are dialed once the known address has taken a fifth of patience to connect, or twice patience to
	// authenticate.
	patience time.Duration
}

func (m *Monitor) routeTo(rank int, refusalEndsDial bool) route {
	all, known := m.config.Contacts[rank].Addr, m.conns.addrs[rank]
	if known == "" {
		return route{known: all}
	}
	others := slices.DeleteFunc(strings.Split(all, ","), func(addr string) bool { return addr == known })
	return route{known: known, others: strings.Join(others, ","), refusalEndsDial: refusalEndsDial, patience: m.spareTimeout()}
}

type dialResult struct {
	stream transport.Stream
	addr   string
	err    error
}

// connect returns an authenticated stream for a conn, and the address that it has used. It runs on the conn's goroutine.
func (m *Monitor) connect(ctx context.Context, c *conn, r route) (transport.Stream, string, error) {
	find := func(ctx context.Context, addrs string, tried func(error)) (result dialResult) {
		result.stream, result.addr, result.err = m.config.Identity.Find(ctx, m.config.Endpoint, addrs, c.rank, auth.Watchdog, tried)
		return result
	}
	if r.others == "" {
		known := find(ctx, r.known, c.reachability.noteAttempt)
		return known.stream, known.addr, known.err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	knownFailed, otherResult := make(chan struct{}), make(chan dialResult, 1)
	m.spawn(func() {
		other := dialResult{err: context.Canceled}
		if r.awaitTurnOfOthers(ctx, c, knownFailed) {
			other = find(ctx, r.others, c.elsewhere.noteAttempt)
		}
		if other.err == nil {
			cancel()
		}
		otherResult <- other
	})
	known := find(ctx, r.known, c.reachability.noteAttempt)
	if known.err == nil || r.refusalEndsDial {
		cancel()
	} else {
		close(knownFailed)
		defer time.AfterFunc(r.patience, cancel).Stop()
	}
	switch other := <-otherResult; {
	case other.err != nil:
	case known.err != nil:
		c.reachability.noteAttempt(nil)
		return other.stream, other.addr, nil
	default:
		_ = other.stream.Close()
	}
	return known.stream, known.addr, known.err
}

// awaitTurnOfOthers returns true when it is time to dial the other addresses, or false if the dial ends first.
func (r route) awaitTurnOfOthers(ctx context.Context, c *conn, knownFailed <-chan struct{}) bool {
	wait := func(d time.Duration) {
		select {
		case <-time.After(d):
		case <-knownFailed:
		case <-ctx.Done():
		}
	}
	wait(r.patience / 5)
	if c.reachability.hostAnswered() {
		wait(2 * r.patience)
	}
	return ctx.Err() == nil
}

// noteAddress records where a rank has been reached. If that has changed, the liveness conns may have lost their path
// too. They carry nothing that would show it, so their ranks are probed, and a probe that must move moves them as well.
func (m *Monitor) noteAddress(rank int, addr string) {
	before := m.conns.addrs[rank]
	m.conns.addrs[rank] = addr
	if before == "" || before == addr || m.jobIsQuiet.Load() || m.verdicts.ending {
		return
	}
	if c := m.conns.liveness[rank]; c != nil && c.connected && c.addr != addr {
		m.replaceLivenessConn(c)
	}
	for watched := range m.conns.liveness {
		m.probe(watched)
	}
}
