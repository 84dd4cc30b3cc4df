// Package detect decides why a job is stuck: snapshots and the time go in, and a
// [watchdog.Report] comes out. It reads no clock and does no I/O.
package detect

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

const (
	// starvedAfter is how long a pool with waiters must stand still. Nothing
	// can end that state, so the delay only lets the rest of the job run into
	// the stall and makes the report's counts final.
	starvedAfter = 500 * time.Millisecond
	// askAfter is how long an awaited peer may be quiet before it is asked.
	askAfter = 300 * time.Millisecond
	// refusedAfter is how long a broken link to a rank whose address refuses waits for
	// proof that the rank has died, which would be the better report.
	refusedAfter = time.Second
	// answerTime is how long a silent rank that has shown life gets to answer before its link is
	// blamed. One that has just resumed may send other messages first.
	answerTime = 500 * time.Millisecond
)

// shortTimeout is the part of -wd:timeout that is given to a stall which is all but proved.
func shortTimeout(timeout time.Duration) time.Duration {
	return min(timeout, max(5*time.Second, timeout/12))
}

// A Detector follows one rank's snapshots and finds what has stopped moving.
// It judges lack of progress, never the age of an operation.
type Detector struct {
	warn, timeout time.Duration

	rank, pool, copier stillness
	gpus               map[int]*gpuHistory
	links              map[int]*linkHistory
}

type linkHistory struct {
	// traffic sees this end's bytes; outbound and inbound see the bytes that
	// the other end has taken and given, and work the first's acknowledgement.
	traffic, outbound, inbound, work stillness
	// debt sees both ends' bytes while the peer withholds credit or an answer.
	debt, failure stillness
	// life lasts while the peer shows life and does not answer.
	life stillness
	// received is the count of bytes from the peer, and receivedAt when it last grew.
	received   uint64
	receivedAt time.Duration
	// connected is set while a connection has carried bytes and has not failed.
	connected bool
	// doubted is set while the peer is awaited and the link has not been shown to work.
	doubted bool
}

// A stillness measures how long a counter has stood while it should move.
type stillness struct {
	busy  bool
	count uint64
	since time.Duration
}

func (s *stillness) observe(now time.Duration, busy bool, count uint64) time.Duration {
	if !busy || !s.busy || count != s.count {
		*s = stillness{busy: busy, count: count, since: now}
	}
	return now - s.since
}

// NewDetector returns a Detector for which silence is a warning after warn and
// a verdict after timeout.
func NewDetector(warn, timeout time.Duration) *Detector {
	return &Detector{warn: warn, timeout: timeout, links: map[int]*linkHistory{}, gpus: map[int]*gpuHistory{}}
}

// Observe takes the rank's own snapshot and what probes of other ranks have
// shown, by rank. It returns what is wrong, root causes first, and the ranks
// that it wants asked. now must leave out time in which the observer was
// suspended.
func (d *Detector) Observe(now time.Duration, self snapshot.Snapshot, probes map[int]Probe) (findings []snapshot.Finding, ask []int) {
	// A wait that has just begun is news too.
	d.rank.observe(now, true, 2*self.Progress+uint64(min(self.Unfinished, 1)))
	ranks := slices.Sorted(maps.Keys(probes))
	for _, rank := range ranks {
		if lost := probes[rank].Lost; lost != "" {
			findings = append(findings, LostRank(rank, lost))
		}
	}
	for _, g := range self.GPUs {
		findings = d.judgeGPU(findings, now, self.Rank, g)
	}
	if still := d.pool.observe(now, starved(self), self.Pool.Grants); still >= starvedAfter {
		findings = append(findings, snapshot.Finding{Cause: watchdog.OBCount, Culprits: []int{self.Rank}, Stalled: still})
	}
	for _, link := range self.Links {
		d.noteArrivals(now, link)
	}
	for _, rank := range ranks {
		if probe := probes[rank]; probe.Lost == "" {
			findings = d.judgeSilence(findings, now, self.Rank, rank, probe)
		}
	}
	for _, link := range self.Links {
		history := d.links[link.Peer]
		quiet := history.traffic.observe(now, link.Awaited, link.Sent+link.Received)
		if quiet >= askAfter || link.Failure != "" {
			ask = append(ask, link.Peer)
		}
		probe := probes[link.Peer]
		findings = d.judgeLink(findings, now, self, link, probe, history)
		alive := history.life.observe(now, probe.Lost == "" && probe.aliveThoughSilent(now), 0)
		if alive >= answerTime {
			findings = d.judge(findings, min(quiet, probe.Silence), watchdog.LinkStalled, []int{min(self.Rank, link.Peer), max(self.Rank, link.Peer)},
				"rank %d is alive, but rank %d gets neither data nor an answer from it", link.Peer, self.Rank)
		}
	}
	here := []int{self.Rank}
	findings = d.judge(findings, d.copier.observe(now, self.Copier.Pending, self.Copier.Marks), watchdog.Unknown, here,
		"rank %d has threads copying host memory, and they move no byte", self.Rank)
	return findings, ask
}

// aliveThoughSilent reports whether a rank has shown life since it last answered. The last
// message of a rank that has stopped is about as old as its silence.
func (p Probe) aliveThoughSilent(now time.Duration) bool {
	return now-p.Vouched < p.Silence || now-p.Heard < p.Silence/2
}

// LostRank returns the finding for a rank whose death has been proved.
func LostRank(rank int, proof string) snapshot.Finding {
	return snapshot.Finding{Cause: watchdog.PeerLost, Culprits: []int{rank}, Evidence: proof}
}

func (d *Detector) noteArrivals(now time.Duration, link snapshot.Link) {
	history := d.links[link.Peer]
	if history == nil {
		history = &linkHistory{}
		d.links[link.Peer] = history
	}
	if link.Received != history.received {
		history.received, history.receivedAt = link.Received, now
	}
	history.connected = link.Failure == "" && link.Sent+link.Received > 0
}

// judgeSilence judges a rank that has not been proved dead. Data or a watchdog message from it,
// to any rank, is as good as an answer.
func (d *Detector) judgeSilence(findings []snapshot.Finding, now time.Duration, self, rank int, probe Probe) []snapshot.Finding {
	silence, connected := min(probe.Silence, now-max(probe.Heard, probe.Vouched)), probe.Connected
	if history := d.links[rank]; history != nil {
		silence, connected = min(silence, now-history.receivedAt), connected || history.connected
	}
	// Death would have ended every connection. While one stands, the rank gets the whole timeout.
	// With none, it gets long enough for a firewall's burst of resets to end.
	unreachable := !connected && min(silence, probe.Refused) >= shortTimeout(d.timeout)
	if silence < min(d.warn, d.timeout) && !unreachable {
		return findings
	}
	f := snapshot.Finding{
		Cause: watchdog.PeerStalled, Culprits: []int{rank}, Stalled: silence, Warning: silence < d.timeout && !unreachable,
		Evidence: fmt.Sprintf("rank %d does not answer rank %d, though nothing shows that it has ended", rank, self),
	}
	if probe.Refusal != "" {
		f.Unreachable, f.Evidence = true, DescribeRefusal(self, rank, probe.Refusal)
	}
	return append(findings, f)
}

// SinceData returns how long ago the latest bytes came from a peer, if any ever have.
func (d *Detector) SinceData(now time.Duration, peer int) (ago time.Duration, ever bool) {
	history := d.links[peer]
	if history == nil || history.received == 0 {
		return 0, false
	}
	return now - history.receivedAt, true
}

// Still returns how long the rank has made no progress, as far as Observe has seen.
func (d *Detector) Still(now time.Duration) time.Duration { return now - d.rank.since }

// Doubted returns the peers whose links may be what the rank waits for.
func (d *Detector) Doubted() (peers []int) {
	for peer, history := range d.links {
		if history.doubted {
			peers = append(peers, peer)
		}
	}
	return peers
}

// judgeLink compares the two ends' views of a link. Only a peer that has
// answered since a stall began can clear itself of being the cause, so each
// stall counts up to the last answered question, not up to now.
func (d *Detector) judgeLink(findings []snapshot.Finding, now time.Duration, self snapshot.Snapshot, link snapshot.Link, probe Probe, history *linkHistory) []snapshot.Finding {
	pair := []int{min(self.Rank, link.Peer), max(self.Rank, link.Peer)}
	answers := probe.Asked > 0 && probe.Lost == ""
	confirmed := func(s *stillness, busy bool, count uint64) time.Duration {
		// Time in which the peer was silent is not the link's fault.
		s.observe(now, busy && answers && probe.Silence < min(d.warn, d.timeout), count)
		if !s.busy {
			return 0
		}
		return probe.Asked - s.since
	}

	history.failure.observe(now, link.Failure != "", 0)
	if history.doubted = link.Failure != ""; history.doubted {
		switch {
		case answers && probe.Asked > history.failure.since:
			findings = append(findings, snapshot.Finding{
				Cause: watchdog.LinkFailed, Culprits: pair,
				Evidence: fmt.Sprintf("rank %d is alive, but rank %d's connection to it failed: %s", link.Peer, self.Rank, link.Failure),
			})
		case probe.Lost == "" && min(probe.Refused, now-history.failure.since) >= refusedAfter:
			findings = append(findings, snapshot.Finding{
				Cause: watchdog.LinkFailed, Culprits: pair,
				Evidence: fmt.Sprintf("rank %d's connection to rank %d failed: %s; %s",
					self.Rank, link.Peer, link.Failure, DescribeRefusal(self.Rank, link.Peer, probe.Refusal)),
			})
		}
		return findings
	}

	far := probe.Link
	if self.LockHeld > 0 || far.Locked {
		// That rank cannot use the link, and reports it if this lasts.
		history.doubted = link.Awaited
		return findings
	}
	undelivered := link.Connecting || link.Sent > far.Received && !far.Paused
	stalled := confirmed(&history.outbound, link.Awaited && undelivered, far.Received)
	if link.Connecting {
		findings = d.judge(findings, stalled, watchdog.LinkStalled, pair, "both ranks answer, but rank %d cannot connect to rank %d", self.Rank, link.Peer)
	} else {
		findings = d.judge(findings, stalled, watchdog.LinkStalled, pair,
			"both ranks answer, but rank %d has received %d of the %d B that rank %d sent it", link.Peer, far.Received, link.Sent, self.Rank)
	}
	unreceived := far.Sent > link.Received && !link.Paused
	history.doubted = link.Awaited && (undelivered || unreceived || probe.Asked < history.traffic.since)
	findings = d.judge(findings, confirmed(&history.inbound, link.Awaited && unreceived, link.Received), watchdog.LinkStalled, pair,
		"both ranks answer, but rank %d has received %d of the %d B that rank %d sent it", self.Rank, link.Received, far.Sent, link.Peer)
	// A wait for a buffer or for our own GPU is judged on its own.
	unacknowledged := link.Sending && !undelivered && !unreceived && self.Pool.Waiting == 0 && !self.GPU.Pending && !far.OnGPU
	// A peer that a slow GPU holds up shows progress only by what it reads.
	moved := link.Sent + link.Received + far.Received
	unexplained := link.Owed && !far.Serving && !link.Sending && !undelivered && !unreceived && !far.Paused && !link.Paused
	findings = d.judge(findings, confirmed(&history.debt, unexplained, moved), watchdog.Unknown, []int{link.Peer},
		"rank %d answers, the link to it works and it has no work of rank %d's, but it withholds credit or an answer", link.Peer, self.Rank)
	return d.judge(findings, confirmed(&history.work, unacknowledged, moved), watchdog.Unknown, []int{link.Peer},
		"rank %d answers, and the link to it works, but it does not complete rank %d's copies", link.Peer, self.Rank)
}

// judge adds a finding for a silence that has lasted long enough.
func (d *Detector) judge(findings []snapshot.Finding, still time.Duration, cause watchdog.Cause, culprits []int, format string, args ...any) []snapshot.Finding {
	if still < min(d.warn, d.timeout) {
		return findings
	}
	return append(findings, snapshot.Finding{
		Cause: cause, Culprits: culprits, Stalled: still,
		Evidence: fmt.Sprintf(format, args...), Warning: still < d.timeout,
	})
}
