package detect

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

const (
	// viewLag is how long the two ends' views of a lane may disagree after it has reconnected.
	viewLag = time.Second
	// A lane whose bytes do not arrive gets a new connection after a fifth of -wd:warn, but no sooner than
	// minReconnectDelay, by when a peer that cannot take its lock has said so. The delay doubles with each new connection
	// that does not help, up to maxReconnectDoublings times.
	minReconnectDelay     = 2 * time.Second
	maxReconnectDoublings = 3
	// answersBeforeReconnect is how many pings the peer must have answered meanwhile. One answer would not do, since a
	// rank that resumes may send it before it reads its lanes.
	answersBeforeReconnect = 3
)

// A StuckLane is a lane whose bytes do not arrive, although its connection seems fine and both ranks are running.
type StuckLane struct {
	Peer   int
	Lane   snapshot.LaneNumber
	Reason string
}

// A laneHistory follows one lane across all its connections.
type laneHistory struct {
	number snapshot.LaneNumber
	// These are the highest counts so far: of this end's bytes, and of those that the peer has received.
	sent, received, delivered uint64
	// outages is Lane.Outages. lostAt is when the lane was last seen to lose or lack a connection, and silentAt is when
	// either end last gave silence as the reason. Both are 0 for never.
	outages          int
	lostAt, silentAt time.Duration

	// down runs while the lane is Blocking, which it last was at blockedAt. outage runs while it has no connection of
	// any use to a peer that answers. outagesBefore is Lane.Outages from when that began.
	down, outage  stallTimer
	blockedAt     time.Duration
	outagesBefore int
	// outbound and inbound run while bytes are missing at the peer or here. A reconnection does not restart them.
	outbound, inbound stallTimer
	// traffic runs while the lane should be moving bytes, and thread while a thread is working on it.
	traffic, thread stallTimer
	fruitless       fruitlessRun
	reconnects      reconnectTimer
	// works is set if nothing was missing or down at the latest comparison of the two ends.
	works bool
}

// A fruitlessRun is a series of connections that were lost before they had delivered anything.
type fruitlessRun struct {
	// count is Lane.Fruitless, which keeps its value after the run has ended.
	count int
	// The run's first connection was lost at since and its latest at until. since is 0 if there is no run.
	since, until time.Duration
	// arrived is how many bytes the two ends had received when the run began.
	arrived uint64
}

// A reconnectTimer decides when a stall is worth a new connection.
type reconnectTimer struct {
	// stallBegan identifies the stall, and requests counts the new connections that it has caused.
	stallBegan time.Duration
	requests   int
	// The wait for the next one began at since. The peer has answered so many pings in it, the latest sent at answeredAt.
	since, answeredAt time.Duration
	answers           int
}

func (h *linkHistory) lane(number snapshot.LaneNumber) *laneHistory {
	for _, l := range h.lanes {
		if l.number == number {
			return l
		}
	}
	h.lanes = append(h.lanes, &laneHistory{number: number})
	return h.lanes[len(h.lanes)-1]
}

func (l *laneHistory) noteCounts(now time.Duration, lane snapshot.Lane) {
	l.sent, l.received = max(l.sent, lane.Sent), max(l.received, lane.Received)
	if lane.Reconnecting || lane.Outages != l.outages {
		// If bytes were missing while the connection seemed fine, the peer has probably dropped it for that. It may take
		// until the next probe to hear so.
		for _, missing := range [...]stallTimer{l.outbound, l.inbound} {
			if missing.busy && missing.since > l.lostAt && now-missing.since >= viewLag {
				l.silentAt = now
			}
		}
		l.outages, l.lostAt = lane.Outages, now
	}
	if lane.Silent {
		l.silentAt = now
	}
	if lane.Blocking() {
		l.blockedAt = now
	}
	l.down.observe(now, lane.Blocking(), 0)
}

// cause names a fault in which the lane has lost connections. If one end drops a connection because it is silent, the
// other sees only that it has ended, so the word of either end is enough.
func (l *laneHistory) cause(now time.Duration) watchdog.Cause {
	if l.silentAt > 0 && now-l.silentAt <= viewLag {
		return watchdog.LinkStalled
	}
	return watchdog.LinkFailed
}

// anyLaneNeedsProbe reports whether a lane is in trouble, whatever traffic the link's other lanes have.
func (h *linkHistory) anyLaneNeedsProbe(now time.Duration, link snapshot.Link) (needs bool) {
	for _, lane := range link.AllLanes() {
		l := h.lane(lane.Number)
		busy := lane.Number == snapshot.MainLane && link.Awaited || lane.Unacknowledged > 0
		silence := l.traffic.observe(now, busy, l.sent+l.received+lane.Acknowledged)
		needs = needs || silence >= probeAfter || lane.Blocking() || l.fruitless.since > 0
	}
	return needs
}

// Recovering reports whether a lane to a peer has lost a connection, and has not yet delivered what was missing then.
func (d *Detector) Recovering(peer int) bool {
	h := d.links[peer]
	return h != nil && slices.ContainsFunc(h.lanes, func(l *laneHistory) bool {
		return l.fruitless.since > 0 || l.outbound.busy && l.outbound.since < l.lostAt || l.inbound.busy && l.inbound.since < l.lostAt
	})
}

// checkThreads looks for a thread that is stuck in a lane. That is this rank's fault, and not the link's.
func (d *Detector) checkThreads(now time.Duration, rank int, link snapshot.Link) {
	var longest time.Duration
	for _, lane := range link.Lanes {
		longest = max(longest, d.links[link.Peer].lane(lane.Number).thread.observe(now, lane.Working, lane.Sent+lane.Received))
	}
	if longest >= d.warn {
		d.addStall(longest, watchdog.LockHeld, []int{rank},
			"rank %d answers, but a thread that moves the bytes of its connection to rank %d does not return", rank, link.Peer)
	}
}

// checkLane compares the two ends' views of a lane, and returns a finding for its longest stall. The finding lacks its
// culprits, and has only its length if it is too short for a warning.
func (d *Detector) checkLane(now time.Duration, rank int, link snapshot.Link, lane snapshot.Lane, probe Probe) snapshot.Finding {
	l, remote := d.links[link.Peer].lane(lane.Number), probe.Link.Lane(lane.Number.AtPeer())
	l.delivered = max(l.delivered, remote.Received)
	if remote.Silent {
		l.silentAt = now
	}
	// A reconnection takes Sent back, so for a moment no bytes seem to be missing. That must not end a stall.
	unsettled := remote.Reconnecting || l.lostAt > 0 && probe.AnsweredPingAt <= l.lostAt+viewLag
	connecting, working := link.Connecting && lane.Number == snapshot.MainLane, lane.Working || remote.Working
	undelivered := connecting || !remote.Paused && !working && (lane.Sent > remote.Received || unsettled && l.outbound.runsAt(l.delivered))
	unreceived := !lane.Paused && !working && (remote.Sent > lane.Received || unsettled && l.inbound.runsAt(l.received))
	needed := link.Awaited || lane.Unacknowledged > 0

	// A new connection ends the outage of an idle lane. One that is needed must also last, or deliver something.
	isOut, count := lane.Blocking(), uint64(lane.Outages)
	if needed {
		count = l.received + l.delivered
		isOut = isOut || l.outage.runsAt(count) && now-l.blockedAt < viewLag
	}
	if !l.outage.runsAt(count) {
		l.outagesBefore = lane.Outages
	}
	outage := d.stalledFor(now, probe, &l.outage, isOut, count)
	lostInARow := 0
	if l.fruitless.since > 0 {
		lostInARow = lane.Fruitless
	}
	if l.outage.busy {
		lostInARow = max(lostInARow, lane.Outages-l.outagesBefore)
	}
	fruitless := l.fruitless.observe(now, lane.Fruitless, l.received+l.delivered, unsettled || undelivered || unreceived, probe)
	outbound := d.stalledFor(now, probe, &l.outbound, needed && undelivered, l.delivered)
	inbound := d.stalledFor(now, probe, &l.inbound, needed && unreceived, l.received)
	l.works = !undelivered && !unreceived && !isOut && l.fruitless.since == 0

	missing := &l.outbound
	if !missing.busy || inbound > outbound {
		missing = &l.inbound
	}
	if missing.busy && !connecting && l.reconnects.due(now, missing.since, l.lostAt, probe.AnsweredPingAt, d.reconnectDelay(lane)) {
		reason := fmt.Sprintf("both ranks answer, but its bytes have not arrived for %.1fs", max(outbound, inbound).Seconds())
		d.stuck = append(d.stuck, StuckLane{Peer: link.Peer, Lane: lane.Number, Reason: reason})
	}

	f := snapshot.Finding{Cause: l.cause(now), Reconnecting: true, Stalled: max(outage, fruitless, outbound, inbound)}
	const missingBytes = "both ranks answer, but rank %d has received %d of the %d B that rank %d sent it"
	switch {
	case f.Stalled < d.warn:
	case lostInARow > 1 && f.Cause == watchdog.LinkFailed:
		f.Evidence = fmt.Sprintf("rank %d is alive, but rank %d has lost %d connections to it in a row before they delivered anything, the latest with: %s",
			link.Peer, rank, lostInARow, DescribeOutage(lane))
	case lane.Blocking() && now-l.down.since >= viewLag || isOut && !missing.busy:
		f.Evidence = fmt.Sprintf("rank %d is alive, but rank %d cannot connect to it: %s", link.Peer, rank, DescribeOutage(lane))
	case connecting:
		f.Cause, f.Evidence = watchdog.LinkStalled, fmt.Sprintf("both ranks answer, but rank %d cannot connect to rank %d", rank, link.Peer)
	default:
		f.Evidence = fmt.Sprintf(missingBytes, link.Peer, l.delivered, l.sent, rank)
		if missing == &l.inbound && (missing.busy || unreceived) {
			f.Evidence = fmt.Sprintf(missingBytes, rank, l.received, max(remote.Sent, l.received), link.Peer)
		}
		if lane.Number != snapshot.MainLane {
			f.Evidence += " on a bulk connection"
		}
		if l.lostAt >= missing.since || l.fruitless.since > 0 {
			f.Evidence += ", and reconnecting has not helped; the latest connection was lost with: " + lane.Cause
		} else {
			f.Cause = watchdog.LinkStalled
		}
	}
	return f
}

// DescribeOutage says why a lane has no connection, and what has been tried.
func DescribeOutage(lane snapshot.Lane) string {
	if lane.Tried == "" || lane.Tried == lane.Cause {
		return lane.Cause
	}
	return lane.Cause + "; then it tried: " + lane.Tried
}

// observe takes Lane.Fruitless, and returns how long the run had lasted when the peer last answered. The run ends when
// bytes arrive, or when nothing is in doubt any more.
func (r *fruitlessRun) observe(now time.Duration, count int, arrived uint64, inDoubt bool, probe Probe) time.Duration {
	if arrived != r.arrived || count < r.count || !inDoubt {
		r.since, r.arrived = 0, arrived
	}
	if count > 0 && count != r.count {
		r.until = now
		if r.since == 0 {
			r.since = now
		}
	}
	r.count = count
	if r.since == 0 || !probe.answers() {
		return 0
	}
	return min(r.until, probe.AnsweredPingAt) - r.since
}

// reconnectDelay is how long a lane's bytes may be missing before it first gets a new connection.
func (d *Detector) reconnectDelay(lane snapshot.Lane) time.Duration {
	delay := max(d.warn/5, minReconnectDelay)
	if lane.Network == "ucx" {
		// A lane that leaves UCX never goes back to it.
		delay = max(d.warn/2, minReconnectDelay)
	}
	return min(delay, d.timeout/2)
}

// due reports whether it is time for a new connection. It counts from the start of the stall, or from the lane's latest
// loss of a connection if that is later.
func (t *reconnectTimer) due(now, stallBegan, lostAt, answeredAt, delay time.Duration) bool {
	if stallBegan != t.stallBegan {
		*t = reconnectTimer{stallBegan: stallBegan, since: stallBegan}
	}
	if lostAt > t.since {
		t.since, t.answers = lostAt, 0
	}
	if answeredAt > max(t.since, t.answeredAt) {
		t.answeredAt = answeredAt
		t.answers++
	}
	if t.answers < answersBeforeReconnect || answeredAt-t.since < delay<<min(t.requests, maxReconnectDoublings) {
		return false
	}
	t.since, t.answers = now, 0
	t.requests++
	return true
}
