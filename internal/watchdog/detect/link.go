package detect

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

const (
	// deathProofTime delays the finding for a broken link if the peer also refuses new connections. Proof that the peer
	// has died may come meanwhile, and would make a better report.
	deathProofTime = time.Second
	// answerTime is how long a silent rank that has shown a sign of life gets to answer before its
	// link is blamed. A rank that has just resumed may send other messages first.
	answerTime = 500 * time.Millisecond
)

type linkHistory struct {
	lanes []*laneHistory
	// moved and received add up the lanes' highest counts, so they never go back. receivedAt is when received last grew.
	moved, received uint64
	receivedAt      time.Duration
	// traffic follows this end's bytes in both directions.
	traffic stallTimer
	// unacknowledged runs while delivered bytes get no credit back, withheld while the peer owes credit or a reply.
	unacknowledged, withheld stallTimer
	// failure runs while the link is broken for good, and aliveButSilent while the peer is active but answers no ping.
	failure, aliveButSilent stallTimer
	// connected is set while the link has carried bytes and is not down.
	connected bool
	// suspect is set while the link has failed or stalls, or is awaited and has not been shown to work.
	suspect bool
}

// noteCounts takes this end's view of a link, and returns the link's history.
func (d *Detector) noteCounts(now time.Duration, link snapshot.Link) *linkHistory {
	h := d.links[link.Peer]
	if h == nil {
		h = &linkHistory{}
		d.links[link.Peer] = h
	}
	var sent, received uint64
	for _, lane := range link.AllLanes() {
		l := h.lane(lane.Number)
		l.noteCounts(now, lane)
		sent, received = sent+l.sent, received+l.received
	}
	if received != h.received {
		h.received, h.receivedAt = received, now
	}
	h.moved = sent + received
	h.connected = !link.Down() && h.moved > 0
	return h
}

// LastDataAt returns when the latest bytes came from a peer, or 0 if none have.
func (d *Detector) LastDataAt(peer int) time.Duration {
	if h := d.links[peer]; h != nil {
		return h.receivedAt
	}
	return 0
}

// SuspectLinks returns the peers whose links may be what the rank is waiting for.
func (d *Detector) SuspectLinks() (peers []int) {
	for peer, h := range d.links {
		if h.suspect {
			peers = append(peers, peer)
		}
	}
	return peers
}

func linkEnds(a, b int) []int { return []int{min(a, b), max(a, b)} }

// checkLink compares the two ends' views of a link. Only a peer that has answered since a stall
// began is known not to be its cause, so each stall counts up to the last answered ping, not up to now.
func (d *Detector) checkLink(now time.Duration, self snapshot.Snapshot, link snapshot.Link, probe Probe) {
	h, rank, peer, remote := d.links[link.Peer], self.Rank, link.Peer, probe.Link
	brokenFor := h.failure.observe(now, link.Failure != "", 0)
	if link.Failure != "" {
		h.suspect = true
		f := snapshot.Finding{Cause: watchdog.LinkFailed, Culprits: linkEnds(rank, peer)}
		switch {
		case probe.answers() && probe.AnsweredPingAt > h.failure.since:
			f.Evidence = fmt.Sprintf("rank %d is alive, but rank %d's connection to it failed: %s", peer, rank, link.Failure)
		case probe.Lost == "" && min(probe.RefusedFor, brokenFor) >= deathProofTime:
			f.Evidence = fmt.Sprintf("rank %d's connection to rank %d failed: %s; %s", rank, peer, link.Failure, DescribeRefusal(rank, peer, probe.Refusal))
		default:
			return
		}
		d.found = append(d.found, f)
		return
	}
	if self.LockHeld > 0 || remote.Locked {
		// The rank whose lock is held cannot use the link, and reports that itself if it lasts.
		h.suspect = link.Awaited || link.Down()
		return
	}

	works, working, paused, moved := true, link.Working() || remote.Working(), link.Paused || remote.Paused, h.moved
	var worst snapshot.Finding
	for _, lane := range link.AllLanes() {
		l := h.lane(lane.Number)
		if f := d.checkLane(now, rank, link, lane, probe); f.Stalled > worst.Stalled {
			worst = f
		}
		works = works && l.works
		// A peer that a slow GPU holds up shows progress only by what it reads.
		moved += l.delivered
	}
	works = works && !slices.ContainsFunc(remote.Lanes, snapshot.Lane.Blocking)
	h.suspect = worst.Stalled >= viewLag || link.Awaited && (!works || working || probe.AnsweredPingAt < h.traffic.since)
	// A thread that makes no progress, or a wait for a buffer or for a GPU, has a detector of its own.
	works = works && !working
	withheld := d.stalledFor(now, probe, &h.withheld, works && link.Owed && !remote.Serving && !link.Sending && !paused, moved)
	unacknowledged := d.stalledFor(now, probe, &h.unacknowledged, works && link.Sending && self.Pool.Waiting == 0 && !self.GPU.Pending && !remote.OnGPU, moved)
	if max(worst.Stalled, withheld, unacknowledged) < d.warn {
		return
	}
	d.addLinkStall(worst, rank, peer)
	d.addStall(withheld, watchdog.Unknown, []int{peer},
		"rank %d answers, the link to it works and it has no work of rank %d's, but it withholds credit or an answer", peer, rank)
	d.addStall(unacknowledged, watchdog.Unknown, []int{peer},
		"rank %d answers, and the link to it works, but it does not complete rank %d's copies", peer, rank)
}

// stalledFor advances a timer, and returns how long its stall had lasted when the peer last answered.
func (d *Detector) stalledFor(now time.Duration, probe Probe, timer *stallTimer, busy bool, count uint64) time.Duration {
	// Time in which the peer was silent is not the link's fault.
	timer.observe(now, busy && probe.answers() && probe.Silence < d.warn, count)
	if !timer.busy {
		return 0
	}
	return probe.AnsweredPingAt - timer.since
}

// addLinkStall completes a finding about a link, and adds it if the stall has lasted long enough.
func (d *Detector) addLinkStall(f snapshot.Finding, rank, peer int) {
	if f.Stalled >= d.warn {
		f.Culprits, f.Warning = linkEnds(rank, peer), f.Stalled < d.timeout
		d.found = append(d.found, f)
	}
}

// checkOneSidedSilence blames the link to a peer that has shown signs of life since it last answered.
func (d *Detector) checkOneSidedSilence(now time.Duration, rank int, link snapshot.Link, probe Probe, dataSilence time.Duration) {
	h, peer := d.links[link.Peer], link.Peer
	// A stopped peer's last message is about as old as the unanswered ping, so only a much newer one shows life.
	alive := probe.Lost == "" && (now-probe.HeardByOthersAt < probe.Silence || now-probe.HeardAt < probe.Silence/2)
	if aliveFor := h.aliveButSilent.observe(now, alive, 0); aliveFor < answerTime {
		return
	}
	f := snapshot.Finding{
		Cause: watchdog.LinkStalled, Stalled: dataSilence,
		Evidence: fmt.Sprintf("rank %d is alive, but rank %d gets neither data nor an answer from it", peer, rank),
	}
	if main, l := link.Lane(snapshot.MainLane), h.lane(snapshot.MainLane); main.Reconnecting && link.Failure == "" {
		f.Cause, f.Reconnecting, f.Stalled = l.cause(now), true, max(f.Stalled, now-l.down.since)
		f.Evidence += ": " + DescribeOutage(main)
	}
	f.Stalled = min(f.Stalled, probe.Silence)
	d.addLinkStall(f, rank, peer)
}

// DescribeRefusal returns the evidence on a rank that refuses connections, but whose death is not proved.
func DescribeRefusal(self, rank int, refusal string) string {
	return fmt.Sprintf("rank %d cannot reach rank %d (%s), and cannot tell a dead process from a firewall", self, rank, refusal)
}

// explainPartition names the two sides of a network partition. Each side prints a report of its
// own, since it cannot tell whether the other side's hosts are down.
func (r draft) explainPartition() {
	reachable := r.ranksWhere(func(snapshot.Snapshot) bool { return true })
	var unreachable []int
	for rank := range r.Ranks {
		if !slices.Contains(reachable, rank) {
			unreachable = append(unreachable, rank)
		}
	}
	r.Advice = []string{fmt.Sprintf("check the network between %s on this side and %s on the other, and that the other side is up",
		watchdog.NameRanks(reachable), watchdog.NameRanks(unreachable))}
}

// explainLinkFailure corrects the advice if one of the link's own ends broke it, or if it failed
// during a GPUDirect copy. The other end saw only a closed connection, and may have reported first.
func (r draft) explainLinkFailure() {
	gpuDirect := false
	for _, s := range r.snapshots {
		for _, l := range s.Links {
			if !slices.Contains(r.Culprits, s.Rank) || !slices.Contains(r.Culprits, l.Peer) {
				continue
			}
			if l.FailedLocally() {
				r.Advice = []string{fmt.Sprintf("the network is not at fault: a socket call of rank %d failed on its own host (%s); "+
					"look there for a shortage of memory, or for code that closes descriptors or unmaps memory which Sluice owns",
					s.Rank, l.LocalError())}
				return
			}
			gpuDirect = gpuDirect || l.GPUDirect
		}
	}
	if gpuDirect {
		r.Advice = append(r.Advice, "the link failed during a GPUDirect copy; staging through host memory avoids that path")
		r.Rerun = "-gex:bindcuda 0"
	}
}
