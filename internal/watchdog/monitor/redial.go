package monitor

import (
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
)

// A probe's conn that ends is dialed again, after a backoff that doubles between these limits.
const (
	minBackoff = 20 * time.Millisecond
	maxBackoff = 250 * time.Millisecond
)

// redial is the state with which a probe replaces a conn that has ended or gone silent.
//
// A silent conn may have lost its packets, or its peer may be stopped. So it stays open while a second conn, the spare,
// is dialed, and the first of the two that responds is kept. A probe never has more than two.
type redial struct {
	spare *conn
	// spareAt is when the latest spare was dialed.
	spareAt time.Duration
	// spareDelay is the least wait for the next spare. A conn may be silent only because a long message is ahead of its
	// ping, and its replacement starts that message again. So the delay doubles with each conn that a spare replaces,
	// until a conn has delivered its queued messages.
	spareDelay time.Duration
	backoff    time.Duration
	// refusal is set from a dial that was refused, at refusedAt, until a dial gets through. The dials
	// in between may get no answer at all, since hosts limit the rate of their ICMP refusals.
	refusal   error
	refusedAt time.Duration
	// refusalElsewhere is set while the rank's known address is silent, and another of its addresses refuses.
	refusalElsewhere error
}

func (r *redial) dropSpare() {
	if r.spare != nil {
		r.spare.close()
		r.spare = nil
	}
}

func (m *Monitor) dialProbe(rank int, delay time.Duration) *conn {
	// The first refusal is noted at once, since it may prove a death. After it, the rank's other addresses get a chance.
	p := m.probes[rank]
	refusalEndsDial := p == nil || p.refusal == nil || p.closed
	return m.dial(rank, delay, refusalEndsDial, m.onProbeConnected, m.onProbeConnEnded)
}

func (m *Monitor) dialSpare(p *probe) {
	p.dropSpare()
	p.spare, p.spareAt = m.dialProbe(p.conn.rank, 0), m.now
}

// noteAnswer records that the probe's conn works, and has delivered everything up to its ping.
func (p *probe) noteAnswer() {
	sent := p.conn.inFlight
	p.conn.inFlight = slices.Delete(sent, 0, 1+slices.IndexFunc(sent, func(msg message) bool { return msg.Ping != nil }))
	p.backoff = 0
	p.refusal, p.refusalElsewhere = nil, nil
	// A conn's first ping goes ahead of its queued messages, so only a later pong shows that those have arrived.
	if p.conn.answered {
		p.spareDelay = 0
	}
	p.conn.answered = true
	// The pong may be older than an orderly close that a spare is still checking.
	if !p.dialedAfterClose(p.spare) {
		p.closed = false
		p.dropSpare()
	}
}

// spareTimeout is how long a ping goes unanswered before a spare is dialed.
func (m *Monitor) spareTimeout() time.Duration {
	return min(time.Second*time.Duration(m.ranksPerCore()), m.config.warnTime()/4, m.config.Timeout/4)
}

// inHandshake reports whether a dial has reached the peer's host, and waits for the peer.
func (c *conn) inHandshake() bool { return c != nil && !c.connected && c.reachability.hostAnswered() }

// redialIfSilent dials a spare for a probe whose ping has gone unanswered for long enough.
func (m *Monitor) redialIfSilent(p *probe) {
	if p.conn.inHandshake() || p.spare.inHandshake() {
		p.refusal = nil
	}
	p.noteOtherAddresses()
	wait := max(m.spareTimeout(), p.spareDelay)
	if p.spare != nil {
		// Each spare takes a place in a stopped rank's listen backlog, so each gets twice as long as the last.
		wait = max(wait, p.spareAt-p.pingedAt)
	}
	// A conn that is being refused needs no spare, since it is dialed again anyway.
	if m.now-max(p.pingedAt, p.spareAt) < wait || !p.conn.connected && p.refusal != nil {
		return
	}
	if allowed := m.budget.take(m.now, m.ranksPerCore()); allowed {
		m.dialSpare(p)
	}
}

// replaceConn moves a probe to a new conn, and sends again what the old one may not have delivered.
// The ping goes first, so that a long message does not delay the pong.
func (m *Monitor) replaceConn(p *probe, c *conn) {
	old := p.conn
	old.close()
	delete(m.conns.active, old)
	p.conn = c
	p.ping(m.now)
	m.activate(c)
	for _, msg := range old.inFlight {
		if msg.Ping == nil {
			c.send(msg)
		}
	}
}

func (m *Monitor) onProbeConnected(c *conn) {
	p := m.probes[c.rank]
	if p == nil || c != p.conn && c != p.spare {
		return
	}
	p.refusal = nil
	p.closed = p.closed && !p.dialedAfterClose(c)
	if c == p.spare {
		p.spare, p.spareAt = nil, m.now
		p.spareDelay = 2 * max(m.spareTimeout(), p.spareDelay)
		m.replaceConn(p, c)
	}
}

func (m *Monitor) onProbeConnEnded(c *conn, err error) {
	p := m.probes[c.rank]
	if p == nil || c != p.conn && c != p.spare {
		return
	}
	refused := errors.Is(err, transport.ErrRefused) || errors.Is(err, auth.ErrWrongPeer)
	if refused {
		m.noteRefusal(p, c, err)
	}
	switch {
	case c == p.spare:
		p.spare = nil
	case p.proof == "" && (!refused || !m.verdicts.ending):
		if errors.Is(err, errClosedInOrder) && !p.closed {
			p.closed, p.dialsAtClose = true, m.conns.dials
		}
		p.backoff = min(max(2*p.backoff, minBackoff), maxBackoff)
		m.replaceConn(p, m.dialProbe(c.rank, p.backoff))
	}
}
