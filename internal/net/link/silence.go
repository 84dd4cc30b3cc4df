package link

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
)

// A connection whose packets are dropped reports no error for minutes. So the rank asks the kernel about the connections
// that carry traffic, and replaces one that has gone silent.

const (
	// checkInterval is how often the lanes that have been written lately are checked. An idle rank makes no checks.
	checkInterval = 200 * time.Millisecond
	// A lane is quiet once it has received nothing for quietTime. That is less than it takes to find a lane silent.
	quietTime = 2 * checkInterval
)

var errSilent = errors.New("it went silent")

// lastChecks is what the earlier checks have seen of a lane.
type lastChecks struct {
	// At the last check of this lane, it had received ownBytes, and unanswered says whether it seemed to be cut off.
	ownBytes   uint64
	unanswered bool
	// received is the lane's count of bytes at the last check of any lane of the link, and receivedAt is when it changed.
	received   uint64
	receivedAt time.Duration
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
		if received := l.counters.Received.Load(); received != l.checks.ownBytes && c.routed != nil {
			l.checks.ownBytes, c.delivery = received, transport.UnderWay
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
	now := l.node.clock()
	for _, sibling := range l.peer.lanes {
		if received := sibling.counters.Received.Load(); received != sibling.checks.received {
			sibling.checks.received, sibling.checks.receivedAt = received, now
		}
	}
	// A packet that has only just been repeated is unanswered too, so it takes two checks.
	if delivery == transport.Unanswered && l.checks.unanswered {
		l.lose(fmt.Errorf("%w: the other host acknowledges nothing", errSilent))
		l.loseQuietSiblings(now)
		return
	}
	l.checks.unanswered = delivery == transport.Unanswered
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
		p, quiet := &sibling.path, now-sibling.checks.receivedAt >= quietTime
		if p.routed != nil && quiet && sameHost(p.local, l.path.local) && sameHost(p.remote, l.path.remote) {
			sibling.lose(fmt.Errorf("%w: the other host acknowledges nothing between these addresses", errSilent))
		}
	}
}
