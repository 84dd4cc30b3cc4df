package monitor

import (
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
)

// A line that ends is dialed again, after a pause that grows from the first of these to the second.
const (
	shortestRedialPause = 20 * time.Millisecond
	longestRedialPause  = 250 * time.Millisecond
)

// A redial is how a probe replaces a line that has ended or gone silent.
//
// A silent line may have lost its packets, or its rank may be stopped. So it stays open while a
// spare is dialed, and the first of the two to show life is kept. A probe never has more than two.
type redial struct {
	spare *line
	// spareAt is when the latest spare was dialed.
	spareAt time.Duration
	// grace is the least wait for the next spare. A line may be silent only because a long
	// message is ahead of its ping, and the next line starts that message again. So grace
	// doubles with each line that a spare replaces, until a line has delivered its backlog.
	grace time.Duration
	pause time.Duration
	// refusal is set from a dial that was refused, at refusedAt, until one gets through. Those in
	// between may get no answer at all, since hosts limit the rate of their ICMP refusals.
	refusal   error
	refusedAt time.Duration
}

func (r *redial) dropSpare() {
	if r.spare != nil {
		r.spare.hangUp()
		r.spare = nil
	}
}

// noteAnswer takes the news that the probe's line works, and has delivered all up to its ping.
func (p *probe) noteAnswer() {
	sent := p.line.inFlight
	p.line.inFlight = slices.Delete(sent, 0, 1+slices.IndexFunc(sent, func(msg message) bool { return msg.Ping != nil }))
	p.pause, p.refusal = 0, nil
	// A line's first ping may have gone ahead of its backlog.
	if p.line.answered {
		p.grace = 0
	}
	p.line.answered = true
	// The answer may be older than an orderly close that a spare is still looking into.
	if !p.follows(p.spare) {
		p.closed = false
		p.dropSpare()
	}
}

// silenceTime is how long a ping goes unanswered before a spare is dialed.
func (m *Monitor) silenceTime() time.Duration {
	return min(time.Second*time.Duration(m.crowding()), m.config.warnTime()/4, m.config.Timeout/4)
}

// isGreeting reports whether a dial has got through to a host, and waits for the rank there.
func (l *line) isGreeting() bool { return l != nil && !l.connected && l.reach.answered() }

// tendSilentLine looks after a probe whose ping is unanswered.
func (m *Monitor) tendSilentLine(p *probe) {
	if p.line.isGreeting() || p.spare.isGreeting() {
		p.refusal = nil
	}
	wait := max(m.silenceTime(), p.grace)
	if p.spare != nil {
		// Each spare leaves an entry in a stopped rank's backlog, so each gets twice as long as the last.
		wait = max(wait, p.spareAt-p.pinged)
	}
	// A line that is being refused is dialed again anyway.
	if m.now-max(p.pinged, p.spareAt) >= wait && (p.line.connected || p.refusal == nil) && m.affordProbe() {
		m.dialSpare(p)
	}
}

func (m *Monitor) dialSpare(p *probe) {
	p.dropSpare()
	p.spare, p.spareAt = m.dial(p.line.rank, 0, m.lineConnected, m.lineEnded), m.now
}

// replaceLine moves a probe to another line, with whatever the old one may not have delivered.
// The ping goes first, so that a long message does not keep the rank from showing life.
func (m *Monitor) replaceLine(p *probe, l *line) {
	old := p.line
	old.hangUp()
	delete(m.lines, old)
	p.line = l
	if !p.unanswered {
		p.pinged, p.unanswered = m.now, true
	}
	p.sendPing()
	m.use(l)
	for _, msg := range old.inFlight {
		if msg.Ping == nil {
			l.send(msg)
		}
	}
}

func (m *Monitor) lineConnected(l *line) {
	p := m.probes[l.rank]
	if p == nil || l != p.line && l != p.spare {
		return
	}
	p.closed, p.refusal = p.closed && !p.follows(l), nil
	if l == p.spare {
		p.spare, p.spareAt, p.grace = nil, m.now, 2*max(m.silenceTime(), p.grace)
		m.replaceLine(p, l)
	}
}

func (m *Monitor) lineEnded(l *line, err error) {
	p := m.probes[l.rank]
	if p == nil || l != p.line && l != p.spare {
		return
	}
	refused := errors.Is(err, transport.ErrRefused) || errors.Is(err, auth.ErrStranger)
	if refused {
		m.noteRefusal(p, l, err)
	}
	switch {
	case l == p.spare:
		p.spare = nil
	case p.proof == "" && (!refused || !m.court.ending):
		if errors.Is(err, errClosedInOrder) && !p.closed {
			p.closed, p.closedAfter = true, m.peers.dials
		}
		p.pause = min(max(2*p.pause, shortestRedialPause), longestRedialPause)
		m.replaceLine(p, m.dial(l.rank, p.pause, m.lineConnected, m.lineEnded))
	}
}
