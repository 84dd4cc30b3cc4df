package monitor

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

// probeLinger is how long a probe is kept after it was last needed.
const probeLinger = 5 * time.Second

// A probe keeps a conn open to one rank and pings it. Each rank always probes the next rank, so
// that all are watched. It probes any other rank only while it has a reason to.
type probe struct {
	conn   *conn
	result detect.Probe
	// pingedAt is when the latest ping was sent, and unanswered is set until its pong arrives.
	pingedAt   time.Duration
	unanswered bool
	neededAt   time.Duration
	// owed is set while this rank waits for credit or an answer from the peer.
	owed bool
	// state is the latest state that the peer has sent, and stateAt is when it arrived.
	state   *watchdog.State
	stateAt time.Duration
	// closeSeenAt is when a state first showed the peer in Close, or 0.
	closeSeenAt time.Duration
	redial
	death
}

type ping struct {
	// Owed asks whether the receiver has unfinished operations that the sender requested. The answer costs a ledger scan.
	Owed bool `json:",omitempty"`
}

// A pong has its sender's state, and the sender's view of the link between the two ranks.
type pong struct {
	Link  snapshot.Link
	State watchdog.State
}

// probe returns the probe of a rank, and starts one if there is none.
func (m *Monitor) probe(rank int) *probe {
	p := m.probes[rank]
	if p == nil {
		p = &probe{conn: m.dialProbe(rank, 0)}
		m.probes[rank] = p
		m.activate(p.conn)
		p.ping(m.now)
	}
	p.neededAt = m.now
	return p
}

// ping sends a ping. If one is unanswered already, the silence still counts from that one.
func (p *probe) ping(now time.Duration) {
	if !p.unanswered {
		p.pingedAt, p.unanswered = now, true
	}
	p.conn.send(message{Ping: &ping{Owed: p.owed}})
}

// silence returns how long the latest ping has gone unanswered.
func (p *probe) silence(now time.Duration) time.Duration {
	if !p.unanswered {
		return 0
	}
	return now - p.pingedAt
}

// lastState returns the peer's latest state, if it has sent any, as a report shows it.
func (p *probe) lastState(now time.Duration) watchdog.Suspect {
	s := watchdog.Suspect{Rank: p.conn.rank, State: p.state}
	if p.state != nil {
		s.StateAgeSeconds = (now - p.stateAt).Seconds()
	}
	return s
}

func (m *Monitor) onPing(from *conn, p ping) {
	if p.Owed && (m.serving == nil || m.now-m.servingAt >= m.pingInterval()) {
		m.serving, m.servingAt = m.config.Ledger.Serving(), m.now
	}
	link := m.config.Ledger.View(from.rank)
	link.Serving = !p.Owed || m.serving[from.rank]
	link.OnGPU = m.onGPU
	link.Locked = m.lock.held > 0
	link.Lanes = countsOnly(link.Lanes)
	from.send(message{Pong: &pong{Link: link, State: m.state}, Confirmed: m.config.Ledger.Confirmations()})
}

// countsOnly strips lanes down to what the other end compares with its own view.
func countsOnly(lanes []snapshot.Lane) []snapshot.Lane {
	for i, l := range lanes {
		lanes[i] = snapshot.Lane{
			Number: l.Number, Sent: l.Sent, Received: l.Received, Paused: l.Paused, Working: l.Working,
			Unacknowledged: l.Unacknowledged, Reconnecting: l.Reconnecting, Silent: l.Silent,
		}
	}
	return lanes
}

func (m *Monitor) onPong(from *conn, reply *pong) {
	m.onState(from.rank, &reply.State)
	if p := m.probes[from.rank]; p != nil && p.conn == from && p.unanswered {
		p.unanswered = false
		p.result.AnsweredPingAt, p.result.Link = p.pingedAt, reply.Link
		p.noteAnswer()
	}
}

func (m *Monitor) onState(rank int, state *watchdog.State) {
	if p := m.probes[rank]; p != nil {
		p.state, p.stateAt = state, m.now
		if state.ClosedAt != "" && p.closeSeenAt == 0 {
			p.closeSeenAt = m.now
		}
	}
}

// onConfirmations passes on what a rank has confirmed about its closed links, if that has changed.
// Every pong repeats all of the rank's confirmations, so a lost pong does no harm.
func (m *Monitor) onConfirmations(rank int, confirmed ledger.Confirmations) {
	if len(confirmed) == 0 || maps.Equal(confirmed, m.confirmations[rank]) {
		return
	}
	m.confirmations[rank] = confirmed
	m.spawn(func() { m.config.Confirmed(rank, confirmed) })
}

func (m *Monitor) probeResults() map[int]detect.Probe {
	results := make(map[int]detect.Probe, len(m.probes))
	for rank, p := range m.probes {
		result := p.result
		result.Connected = p.conn.connected || m.conns.accepted[acceptKey{rank: rank}] != nil
		result.HeardAt, result.Silence = m.conns.heardAt[rank], p.silence(m.now)
		if p.refusal != nil {
			result.Refusal, result.RefusedFor = p.refusal.Error(), m.now-p.refusedAt
		}
		results[rank] = result
	}
	return results
}

func (m *Monitor) linkIsDown(peer int) bool { return m.config.Ledger.View(peer).Down() }

// updateProbes starts the probes of the next rank and of the suspects, sends the pings that are
// due, and ends the probes that are no longer needed.
func (m *Monitor) updateProbes(suspects []int, links []snapshot.Link) {
	m.dialLivenessConns()
	// A lost rank does not count as the next rank, but is still probed in order to notice when its process ends.
	following := 0
	for following < m.ranks-1 {
		following++
		next := (m.rank + following) % m.ranks
		m.probe(next)
		if !m.verdicts.lost[next] {
			break
		}
	}
	// Each rank starts with the suspects after itself, so that the lowest ranks are not probed by all.
	start, _ := slices.BinarySearch(suspects, m.rank)
	for i := range suspects {
		rank := suspects[(start+i)%len(suspects)]
		allowed := m.probes[rank] != nil || m.linkIsDown(rank) || m.budget.take(m.now, m.ranksPerCore())
		if allowed {
			m.probe(rank)
		}
	}
	for _, link := range links {
		if p := m.probes[link.Peer]; p != nil {
			p.owed = link.Owed
		}
	}
	for rank, p := range m.probes {
		interval := m.suspectPingInterval()
		if (rank-m.rank+m.ranks)%m.ranks <= following {
			interval = m.pingInterval()
		}
		switch {
		case p.proof != "":
		case m.now-p.neededAt > probeLinger && (m.verdicts.lost[rank] || !p.conn.carriesLinkNews()):
			p.conn.close()
			p.dropSpare()
			delete(m.probes, rank)
		case p.unanswered:
			m.redialIfSilent(p)
		case m.now-p.pingedAt >= interval:
			p.ping(m.now)
		}
	}
}
