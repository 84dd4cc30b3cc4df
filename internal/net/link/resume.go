package link

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

// When a lane loses its connection, its state stays as it is, but for the bytes that have been read and not parsed. The
// greetings of the next connection say how far each end has parsed, and each sender goes back to there. It has kept its
// control frames (control.go), and packs its items again. So every frame is handled exactly once.

// redialDelay is the wait after an orderly close, which usually means that the peer is leaving, as this rank soon will.
const redialDelay = 50 * time.Millisecond

// leavingPause is the wait before a dial to a peer that has almost certainly left a job which is ending. Otherwise the
// last ranks to leave a large job would spend seconds on dialing all the others.
const leavingPause = 10 * time.Second

// ExpectDepartures says that the job's work is done. It holds for each peer until a frame is posted to that peer.
func (n *Node) ExpectDepartures() {
	for _, p := range n.peers {
		if p != nil {
			p.mayLeave = true
		}
	}
}

// cancelDeparture is for a peer that is sent a frame after all, such as a step of the job's last barrier.
func (p *Peer) cancelDeparture() {
	p.mayLeave = false
	if p.state == connecting && p.counters.loadStatus().Reconnecting {
		p.dial(0)
	}
}

// pauseIfLeft returns leavingPause if an error looks like the orderly end of the peer, and otherwise 0.
func (p *Peer) pauseIfLeft(err error) time.Duration {
	if p.mayLeave && (errors.Is(err, io.EOF) || errors.Is(err, transport.ErrRefused)) {
		return leavingPause
	}
	return 0
}

// canReconnect reports whether any route to the peer can replace a lost connection.
func (p *Peer) canReconnect() bool {
	return slices.ContainsFunc(p.node.config.Routes(p.rank), func(route Route) bool { return route.Reconnects })
}

// isNeeded reports whether the link cannot do without the lane. A bulk lane is optional until it may have carried an item.
func (l *Lane) isNeeded() bool {
	return l.isMain() || l.path.proved || l.in.position.Items > 0 || l.in.position.ItemBytes > 0
}

// lose handles an error of the lane's connection.
func (l *Lane) lose(reason error) {
	if l.state != connected {
		return
	}
	switch {
	case l.control.keeps && !isOwnFault(reason):
	case l.isMain() || l.load.pieces > 0 || isOwnFault(reason):
		l.peer.Break(reason)
		return
	default:
		// The peer may be leaving, and its last frames on the main lane have yet to be read.
		l.close()
		return
	}
	l.path.silent = errors.Is(reason, errSilent)
	l.suspend()
	l.closeRetired()
	switch {
	case l.state == down:
	case !l.isNeeded():
		l.abandon(reason)
	default:
		l.beginOutage(reason)
		// A connection that is lost again at once must not make the rank spin.
		delay := min(time.Duration(l.path.unused)*transport.ShortestPause, transport.LongestPause)
		if errors.Is(reason, io.EOF) {
			delay = max(delay, redialDelay)
		}
		l.dial(max(delay, l.peer.pauseIfLeft(reason)))
	}
}

// Reconnect replaces the connection of a lane that the watchdog has found silent, if the lane can reconnect. It takes
// the lock.
func (n *Node) Reconnect(peer int, number snapshot.LaneNumber, reason string) {
	n.owner.Lock()
	defer n.owner.FlushAndUnlock()
	if l := n.Peer(peer).lane(number); l != nil && l.control.keeps {
		l.lose(fmt.Errorf("%w: %s", errSilent, reason))
	}
}

// abandon gives up, for now, on a bulk lane that is not needed.
func (l *Lane) abandon(reason error) {
	l.node.config.Log.Info("doing without a bulk connection", "peer", l.rank, "lane", l.number, "reason", reason)
	l.endAttempt()
	l.state = unconnected
	l.counters.Sent.Store(0) // Nothing waits for the first receipt, so the watchdog must not miss it.
	l.counters.status.Store(&snapshot.Lane{Number: l.number})
	l.counters.tried.Store(new(reason.Error()))
	l.postponeRetry()
	if errors.Is(reason, errLaneRefused) {
		l.close()
	} else if l.number.Owned() {
		l.endDialWait()
	}
}

// close gives up on a bulk lane for good. It must have no pieces.
func (l *Lane) close() {
	l.shutDown()
	if l.number.Owned() {
		l.endDialWait()
	}
}

// suspend stops using the lane's connection, which becomes the retired one. Afterwards the lane's position is final.
func (l *Lane) suspend() {
	l.finishStep()
	if l.state != connected {
		return
	}
	l.path.retired, l.path.retiredRouted = l.conn, l.path.routed
	l.state, l.conn, l.path.routed = unconnected, nil, nil
	l.readable, l.full, l.out.unflushed = false, false, false
	l.dropUnread()
	if l.in.position == l.path.progress[0] {
		// The start of one frame, read over and over, must not look like progress to the watchdog.
		l.counters.Received.Store(l.path.receivedBefore)
	}
	l.markUrgent()
	if l.path.proved {
		l.beginDialWait()
	}
	l.peer.feedLanes()
}

func (l *Lane) closeRetired() {
	p := &l.path
	if p.retiredRouted != nil {
		p.retiredRouted.Discard()
	}
	if p.retired != nil {
		_ = p.retired.Close()
		if l.isMain() {
			l.peer.Revoke()
		}
	}
	p.retired, p.retiredRouted = nil, nil
}

// beginOutage tells the watchdog that the lane has no connection, unless it knows that already.
func (l *Lane) beginOutage(reason error) {
	status := l.counters.loadStatus()
	if status.Reconnecting || !l.isNeeded() {
		return
	}
	status.Reconnecting, status.Outages, status.Cause = true, status.Outages+1, describeFailure(reason)
	status.Silent = errors.Is(reason, errSilent) || errors.Is(reason, errNoAnswer)
	if status.Local != "" {
		status.Cause = fmt.Sprintf("%s %s on %s to %s: %s", status.Network, status.Local, status.Interface, status.Remote, status.Cause)
	}
	l.counters.status.Store(&status)
	l.postponeRetry()
	l.node.config.Log.Info("connection lost", "peer", l.rank, "lane", l.number, "reason", status.Cause)
	l.node.config.Broken()
}

// resume makes the lane's output go on from the position in the peer's greeting.
func (l *Lane) resume(theirs wire.Greeting) error {
	o, at := &l.out, cursor{item: theirs.Position.Items, position: theirs.Position.ItemBytes}
	valid := at.item >= o.acknowledged && at.position >= 0 && !o.sent.before(at)
	if valid && at.position > 0 {
		valid = at.position < o.item(at.item).encodedBytes
	}
	if !valid || !l.control.rewind(theirs.Position.ControlBytes) {
		return fmt.Errorf("rank %d broke the protocol: it claims to have read the link up to %+v", l.rank, theirs.Position)
	}
	l.unsend(at)
	l.counters.Sent.Store(theirs.Received)

	progress := [2]wire.Position{l.in.position, theirs.Position}
	l.path.unused++
	if l.path.connections == 1 || progress != l.path.progress {
		l.path.unused = 0
	}
	fruitless := l.path.unused > 0 && (l.hasControl() || o.item(at.item) != nil)
	l.path.progress, l.path.receivedBefore = progress, l.counters.Received.Load()
	l.counters.changeStatus(func(status *snapshot.Lane) {
		status.Reconnecting = false
		status.Fruitless++
		if !fruitless {
			status.Fruitless = 0
		}
	})
	l.counters.tried.Store(nil)
	l.forgetRate()
	return nil
}

// unsend moves the sent cursor back.
func (l *Lane) unsend(to cursor) {
	o := &l.out
	if to == o.sent {
		return
	}
	l.credit[wire.Data].Refund(int(o.sent.item - to.item))
	for number := to.item; number <= o.sent.item && o.item(number) != nil; number++ {
		o.item(number).setWritten(0)
	}
	o.sent = to
	l.showSent()
	// This stops the flow until its buffers have been given back. It also withdraws the items that failed too late.
	o.hasFailedItems = true
}
