package sim

import "math/rand/v2"

// A Break ends a connection at one of its bytes, which may be in its handshake.
type Break struct {
	// The connection carries AfterBytes more bytes, in both directions together. It ends in the write of the last of
	// them, and the rest of that write is lost.
	AfterBytes int
	// If LosesUnread is set, the bytes that neither end has read yet are lost too.
	LosesUnread bool
	// Dialer and Acceptor say how each end learns of it.
	Dialer, Acceptor Symptom
}

// A Symptom is what one end of a connection sees of a Break. It never sees what the other end does afterwards.
type Symptom uint8

const (
	intact Symptom = iota
	// Reset fails the next write, and the first read that finds no bytes.
	Reset
	// ResetOnWrite shows nothing until the end writes. That write seems to succeed, and is answered with a reset.
	ResetOnWrite
	// Silence shows only in the Delivery of a transport.Routed.
	Silence
)

// RandomReset returns a Break within a number of bytes, which at least one end sees at once.
func RandomReset(r *rand.Rand, withinBytes int) *Break {
	b := &Break{AfterBytes: r.IntN(withinBytes), LosesUnread: r.IntN(2) == 0, Dialer: Reset, Acceptor: Reset}
	switch r.IntN(4) {
	case 0:
		b.Dialer = ResetOnWrite
	case 1:
		b.Acceptor = ResetOnWrite
	}
	return b
}

// PlanBreaks calls plan for each connection that is open, and then for each new one. It may return nil, and must not use
// the network. Its calls do not overlap. A nil plan cancels all the Breaks that have yet to occur.
func (n *Network) PlanBreaks(plan func(dialer, acceptor *Endpoint) *Break) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.plan = plan
	for _, e := range n.endpoints {
		for _, s := range e.streams {
			if s.dialed {
				s.planBreak()
			}
		}
	}
}

// Breaks returns how many Breaks have occurred.
func (n *Network) Breaks() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.breaks
}

// planBreak is for the dialer's end.
func (s *stream) planBreak() {
	s.plan = nil
	if plan := s.owner.network.plan; plan != nil && s.symptom == intact {
		if b := plan(s.owner, s.far.owner); b != nil {
			s.plan = new(*b)
		}
	}
	s.far.plan = s.plan
}

func (s *stream) sendAndBreak(p []byte) {
	b := *s.plan
	s.deliver(p[:b.AfterBytes])
	s.plan, s.far.plan, s.lostBytes = nil, nil, len(p)-b.AfterBytes
	s.owner.network.breaks++
	for _, end := range [...]*stream{s, s.far} {
		end.symptom = b.Acceptor
		if end.dialed {
			end.symptom = b.Dialer
		}
		end.reset = end.symptom == Reset
		if b.LosesUnread {
			end.far.lostBytes += len(end.unread)
			end.unread = nil
		}
	}
	s.lose(0)
	s.far.lose(0)
}

// lose accounts for bytes that are written after a Break. The sender repeats such bytes, so any of them draws a reset.
func (s *stream) lose(bytes int) {
	s.lostBytes += bytes
	if s.symptom == ResetOnWrite && s.lostBytes > 0 {
		s.symptom, s.reset = Reset, true
	}
	s.notify()
}
