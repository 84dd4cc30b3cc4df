package detect

import (
	"fmt"
	"slices"
	"strings"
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
	// traffic follows this end's bytes in both directions. outbound follows the bytes that the
	// peer has received, and inbound those that this end has received.
	traffic, outbound, inbound stallTimer
	// unacknowledged runs while delivered bytes get no credit back, withheld while the peer owes credit or a reply.
	unacknowledged, withheld stallTimer
	// failure runs while the link is broken, and aliveButSilent while the peer is active but answers no ping.
	failure, aliveButSilent stallTimer
	// received is the count of bytes from the peer, and receivedAt is when it last grew.
	received   uint64
	receivedAt time.Duration
	// connected is set while the link has carried bytes and has not failed.
	connected bool
	// suspect is set while the link is broken, or is awaited and has not been shown to work.
	suspect bool
}

func (d *Detector) noteArrivals(now time.Duration, link snapshot.Link) {
	h := d.links[link.Peer]
	if h == nil {
		h = &linkHistory{}
		d.links[link.Peer] = h
	}
	if link.Received != h.received {
		h.received, h.receivedAt = link.Received, now
	}
	h.connected = link.Failure == "" && link.Sent+link.Received > 0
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
	answers := probe.AnsweredPingAt > 0 && probe.Lost == ""
	brokenFor := h.failure.observe(now, link.Failure != "", 0)
	if link.Failure != "" {
		h.suspect = true
		f := snapshot.Finding{Cause: watchdog.LinkFailed, Culprits: linkEnds(rank, peer)}
		switch {
		case answers && probe.AnsweredPingAt > h.failure.since:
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
		h.suspect = link.Awaited
		return
	}

	stalledFor := func(timer *stallTimer, busy bool, count uint64) time.Duration {
		// Time in which the peer was silent is not the link's fault.
		timer.observe(now, busy && answers && probe.Silence < d.warn, count)
		if !timer.busy {
			return 0
		}
		return probe.AnsweredPingAt - timer.since
	}
	undelivered := link.Connecting || link.Sent > remote.Received && !remote.Paused
	unreceived := remote.Sent > link.Received && !link.Paused
	works := !undelivered && !unreceived
	h.suspect = link.Awaited && (!works || probe.AnsweredPingAt < h.traffic.since)
	// A peer that a slow GPU holds up shows progress only by what it reads.
	moved := link.Sent + link.Received + remote.Received
	outbound := stalledFor(&h.outbound, link.Awaited && undelivered, remote.Received)
	inbound := stalledFor(&h.inbound, link.Awaited && unreceived, link.Received)
	withheld := stalledFor(&h.withheld, works && link.Owed && !remote.Serving && !link.Sending && !remote.Paused && !link.Paused, moved)
	// A wait for a buffer or for a GPU has a detector of its own.
	unacknowledged := stalledFor(&h.unacknowledged, works && link.Sending && self.Pool.Waiting == 0 && !self.GPU.Pending && !remote.OnGPU, moved)
	if max(outbound, inbound, withheld, unacknowledged) < d.warn {
		return
	}

	const missingBytes = "both ranks answer, but rank %d has received %d of the %d B that rank %d sent it"
	if link.Connecting {
		d.addStall(outbound, watchdog.LinkStalled, linkEnds(rank, peer), "both ranks answer, but rank %d cannot connect to rank %d", rank, peer)
	} else {
		d.addStall(outbound, watchdog.LinkStalled, linkEnds(rank, peer), missingBytes, peer, remote.Received, link.Sent, rank)
	}
	d.addStall(inbound, watchdog.LinkStalled, linkEnds(rank, peer), missingBytes, rank, link.Received, remote.Sent, peer)
	d.addStall(withheld, watchdog.Unknown, []int{peer},
		"rank %d answers, the link to it works and it has no work of rank %d's, but it withholds credit or an answer", peer, rank)
	d.addStall(unacknowledged, watchdog.Unknown, []int{peer},
		"rank %d answers, and the link to it works, but it does not complete rank %d's copies", peer, rank)
}

// checkOneSidedSilence blames the link to a peer that has shown signs of life since it last answered.
func (d *Detector) checkOneSidedSilence(now time.Duration, rank, peer int, probe Probe, dataSilence time.Duration) {
	// A stopped peer's last message is about as old as the unanswered ping, so only a much newer one shows life.
	alive := probe.Lost == "" && (now-probe.HeardByOthersAt < probe.Silence || now-probe.HeardAt < probe.Silence/2)
	if aliveFor := d.links[peer].aliveButSilent.observe(now, alive, 0); aliveFor >= answerTime {
		d.addStall(min(dataSilence, probe.Silence), watchdog.LinkStalled, linkEnds(rank, peer),
			"rank %d is alive, but rank %d gets neither data nor an answer from it", peer, rank)
	}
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
					s.Rank, strings.TrimPrefix(l.Failure, snapshot.LocalFailure))}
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
