package monitor

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

const (
	pingInterval = 500 * time.Millisecond
	// probeLife is how long a probe outlasts the last reason for it.
	probeLife = 5 * time.Second
)

// A probe keeps a line open to one rank and pings it. Each rank has a standing
// probe on the next, so all are watched; others last while there is a reason.
type probe struct {
	line   *line
	result detect.Probe
	// pinged is when the latest ping was sent, and unanswered whether it is.
	pinged     time.Duration
	unanswered bool
	wanted     time.Duration
	// owed is whether the rank owes this one credit or an answer.
	owed bool
	// state is the latest that it has sent, and heard is when.
	state *watchdog.State
	heard time.Duration
	redial
	death
}

type ping struct {
	// Owed asks whether the other end is serving this one, which costs it a search.
	Owed bool `json:",omitempty"`
}

// probe returns the probe of a rank, which it starts if need be.
func (m *Monitor) probe(rank int) *probe {
	p := m.probes[rank]
	if p == nil {
		p = &probe{line: m.dial(rank, 0, m.lineConnected, m.lineEnded)}
		m.probes[rank] = p
		m.use(p.line)
		m.ping(p)
	}
	p.wanted = m.now
	return p
}

func (m *Monitor) ping(p *probe) {
	p.pinged, p.unanswered = m.now, true
	p.sendPing()
}

func (p *probe) sendPing() { p.line.send(message{Ping: &ping{Owed: p.owed}}) }

func (m *Monitor) onPing(from *line, asked ping) {
	if asked.Owed && (m.serving == nil || m.now-m.servingAt >= m.pingInterval()) {
		m.serving, m.servingAt = m.config.Ledger.Serving(), m.now
	}
	view, state := m.config.Ledger.View(from.rank), m.state
	view.Serving, view.OnGPU, view.Locked = !asked.Owed || m.serving[from.rank], m.onGPU, m.lock.held > 0
	from.send(message{Pong: &view, State: &state, Confirmed: m.config.Ledger.Confirmations()})
}

// onPong has no view if the state came unasked.
func (m *Monitor) onPong(from *line, state *watchdog.State, view *snapshot.Link) {
	p := m.probes[from.rank]
	if p == nil {
		return
	}
	p.state, p.heard = state, m.now
	if view != nil && p.line == from && p.unanswered {
		p.unanswered, p.result.Asked, p.result.Link = false, p.pinged, *view
		p.noteAnswer()
	}
}

func (m *Monitor) pingInterval() time.Duration { return min(pingInterval, m.config.Warn/2) }

// probeResults brings the probes up to date, and returns what they have shown.
func (m *Monitor) probeResults() map[int]detect.Probe {
	m.seekProofs()
	results := make(map[int]detect.Probe, len(m.probes))
	for rank, p := range m.probes {
		results[rank] = m.resultOf(p)
	}
	return results
}

func (m *Monitor) resultOf(p *probe) detect.Probe {
	result, rank := p.result, p.line.rank
	result.Connected = p.line.connected || m.peers.accepted[caller{rank: rank}] != nil
	result.Heard = m.peers.heard[rank]
	if p.unanswered {
		result.Silence = m.now - p.pinged
	}
	if p.refusal != nil {
		result.Refusal, result.Refused = p.refusal.Error(), m.now-p.refusedAt
	}
	return result
}

// tendProbes keeps up the standing probe and those of the suspects.
func (m *Monitor) tendProbes(suspects []int, links []snapshot.Link) {
	m.tendLifelines()
	// A rank that was given up on is still watched, for the end of its process.
	watched := 0
	for watched < m.ranks-1 {
		watched++
		next := (m.rank + watched) % m.ranks
		if m.probe(next); !m.court.condemned[next] {
			break
		}
	}
	// Each rank starts after itself, so that the lowest are not asked by all.
	after, _ := slices.BinarySearch(suspects, m.rank)
	for i := range suspects {
		if rank := suspects[(after+i)%len(suspects)]; m.probes[rank] != nil || m.linkHasFailed(rank) || m.affordProbe() {
			m.probe(rank)
		}
	}
	for _, link := range links {
		if p := m.probes[link.Peer]; p != nil {
			p.owed = link.Owed
		}
	}
	for rank, p := range m.probes {
		interval := m.suspectInterval()
		if (rank-m.rank+m.ranks)%m.ranks <= watched {
			interval = m.pingInterval()
		}
		switch {
		case p.proof != "":
		case m.now-p.wanted > probeLife:
			p.line.hangUp()
			p.dropSpare()
			delete(m.probes, rank)
		case p.unanswered:
			m.tendSilentLine(p)
		case m.now-p.pinged >= interval:
			m.ping(p)
		}
	}
}
