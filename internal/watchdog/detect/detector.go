// Package detect decides why a job is stuck. It reads no clock and does no I/O: snapshots and the
// time go in, and a [watchdog.Report] comes out. It has these stages:
//
//  1. On every rank, a [Detector] turns the rank's snapshots and probes into findings (detector.go,
//     link.go, lane.go, gpu.go). A [Bottleneck] looks for a pool that is too small (pool.go), and a
//     [RateComparison] for an interface that is too slow (rate.go).
//  2. On the lowest rank that is not lost, a [StandstillPolicy] decides what to do about a standstill (policy.go,
//     expected.go).
//  3. On the rank that reports, [Compose] makes a report from a finding and every rank's snapshot
//     (compose.go). Each family of causes adds its own evidence and advice (link.go, gpu.go, pool.go,
//     cycle.go, collective.go, counter.go, message.go, standstill.go).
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
	// starvedAfter is how long flows must wait while the pool hands out no buffer. Nothing can end that state, so the
	// delay only lets the rest of the job stall too, which makes the report's counts final.
	starvedAfter = 500 * time.Millisecond
	// probeAfter is how long an awaited peer may be silent before it is probed.
	probeAfter = 300 * time.Millisecond
)

// shortTimeout replaces -wd:timeout for a stall that is almost proved.
func shortTimeout(timeout time.Duration) time.Duration {
	return min(timeout, max(5*time.Second, timeout/12))
}

// A Probe is what the watchdog's pings to another rank have shown so far.
type Probe struct {
	// Lost is the proof that the rank's process has ended, or "".
	Lost string
	// Refusal is the error of a refused dial, until a dial succeeds. RefusedFor is how long it has been set.
	Refusal    string
	RefusedFor time.Duration
	// Connected is set while the watchdog has a connection to or from the rank, even a silent one.
	Connected bool
	// HeardAt is when the latest watchdog message came from the rank, on any connection.
	// HeardByOthersAt is when a third rank last had data or a message from it, if one has said so.
	HeardAt, HeardByOthersAt time.Duration
	// Silence is how long the latest ping has gone unanswered.
	Silence time.Duration
	// AnsweredPingAt is when the latest answered ping was sent, or 0 before the first answer.
	// Link comes from that answer, and is the peer's view of its link to this rank.
	AnsweredPingAt time.Duration
	Link           snapshot.Link
}

func (p Probe) answers() bool { return p.AnsweredPingAt > 0 && p.Lost == "" }

// A Detector follows one rank's snapshots and finds what has stopped moving. It judges lack of
// progress, never the age of an operation.
type Detector struct {
	// warn is never longer than timeout.
	warn, timeout time.Duration

	rank, pool, copier stallTimer
	gpus               map[int]*gpuHistory
	links              map[int]*linkHistory
	// found and stuck collect the findings and the stuck lanes during a call of Observe.
	found []snapshot.Finding
	stuck []StuckLane
}

// A stallTimer measures how long a counter has stood still while it should have moved.
type stallTimer struct {
	busy  bool
	count uint64
	since time.Duration
}

func (s *stallTimer) observe(now time.Duration, busy bool, count uint64) time.Duration {
	if !busy || !s.busy || count != s.count {
		*s = stallTimer{busy: busy, count: count, since: now}
	}
	return now - s.since
}

// runsAt reports whether the timer is measuring a stall at this count.
func (s *stallTimer) runsAt(count uint64) bool { return s.busy && s.count == count }

// NewDetector returns a Detector for which a stall is a warning after warn and a verdict after timeout.
func NewDetector(warn, timeout time.Duration) *Detector {
	return &Detector{warn: min(warn, timeout), timeout: timeout, links: map[int]*linkHistory{}, gpus: map[int]*gpuHistory{}}
}

// Observe takes the rank's own snapshot, and its probes by rank. It returns what is wrong, root
// causes first, and the ranks that should be probed. now must leave out time in which the process
// was suspended.
func (d *Detector) Observe(now time.Duration, self snapshot.Snapshot, probes map[int]Probe) (findings []snapshot.Finding, toProbe []int) {
	d.found, d.stuck = nil, nil
	progress := self.Progress
	for _, link := range self.Links {
		// Bytes that are sent again after a reconnection are not progress.
		progress += d.noteCounts(now, link).moved - (link.Sent + link.Received)
	}
	// The low bit makes it count as progress when an idle rank gets its first unfinished operation.
	d.rank.observe(now, true, 2*progress+uint64(min(self.Unfinished, 1)))
	ranks := slices.Sorted(maps.Keys(probes))
	for _, rank := range ranks {
		if proof := probes[rank].Lost; proof != "" {
			d.found = append(d.found, LostRank(rank, proof))
		}
	}
	for _, g := range self.GPUs {
		d.checkGPU(now, self.Rank, g)
	}
	if stall := d.pool.observe(now, starved(self), self.Pool.Grants); stall >= starvedAfter {
		d.found = append(d.found, snapshot.Finding{Cause: watchdog.OBCount, Culprits: []int{self.Rank}, Stalled: stall})
	}
	for _, rank := range ranks {
		if probe := probes[rank]; probe.Lost == "" {
			d.checkPeer(now, self.Rank, rank, probe)
		}
	}
	for _, link := range self.Links {
		h := d.links[link.Peer]
		silence := h.traffic.observe(now, link.Awaited, h.moved)
		d.checkThreads(now, self.Rank, link)
		d.checkLink(now, self, link, probes[link.Peer])
		d.checkOneSidedSilence(now, self.Rank, link, probes[link.Peer], silence)
		if silence >= probeAfter || link.Failure != "" || h.anyLaneNeedsProbe(now, link) {
			toProbe = append(toProbe, link.Peer)
		}
	}
	if stall := d.copier.observe(now, self.Copier.Pending, self.Copier.Marks); stall > 0 {
		d.addStall(stall, watchdog.Unknown, []int{self.Rank}, "rank %d has threads that are copying host memory, but they make no progress", self.Rank)
	}
	return d.found, toProbe
}

// Still returns how long the rank has made no progress, as far as Observe has seen.
func (d *Detector) Still(now time.Duration) time.Duration { return now - d.rank.since }

// StuckLanes returns the lanes for which the latest call of Observe wants a new connection.
func (d *Detector) StuckLanes() []StuckLane { return d.stuck }

// LostRank returns the finding for a rank whose death has been proved.
func LostRank(rank int, proof string) snapshot.Finding {
	return snapshot.Finding{Cause: watchdog.PeerLost, Culprits: []int{rank}, Evidence: proof}
}

// checkPeer looks for the stall of a rank that has not been proved dead. Data or a watchdog message
// from that rank, to any rank, is as good as an answer.
func (d *Detector) checkPeer(now time.Duration, self, rank int, probe Probe) {
	silence, connected := min(probe.Silence, now-max(probe.HeardAt, probe.HeardByOthersAt, d.LastDataAt(rank))), probe.Connected
	if h := d.links[rank]; h != nil {
		connected = connected || h.connected
	}
	// Death would have ended every connection. So while one is open, wait for the whole timeout. With none, wait only
	// long enough to rule out a brief burst of resets from a firewall.
	unreachable := !connected && min(silence, probe.RefusedFor) >= shortTimeout(d.timeout)
	if silence < d.warn && !unreachable {
		return
	}
	f := snapshot.Finding{
		Cause: watchdog.PeerStalled, Culprits: []int{rank}, Stalled: silence, Warning: silence < d.timeout && !unreachable,
		Evidence: fmt.Sprintf("rank %d does not answer rank %d, though nothing shows that it has ended", rank, self),
	}
	if probe.Refusal != "" {
		f.Unreachable, f.Evidence = true, DescribeRefusal(self, rank, probe.Refusal)
	}
	d.found = append(d.found, f)
}

// addStall adds a finding if the stall has lasted long enough.
func (d *Detector) addStall(stall time.Duration, cause watchdog.Cause, culprits []int, format string, args ...any) {
	if stall >= d.warn {
		d.found = append(d.found, snapshot.Finding{
			Cause: cause, Culprits: culprits, Stalled: stall, Evidence: fmt.Sprintf(format, args...), Warning: stall < d.timeout,
		})
	}
}
