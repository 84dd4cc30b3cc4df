package monitor

import (
	"time"
)

// A fault in the last steps of Close lets some ranks learn that the job is quiet, and
// leave, while others still wait to. Those would take each departure for a loss. So a
// rank that leaves a quiet job after any trouble says so, and whoever hears it leaves
// too. A job without trouble sends none of this.

// sayFarewell returns once that has been written to every line, or has had time to be.
func (m *Monitor) sayFarewell() {
	sent := make(chan map[*line]chan struct{}, 1)
	m.post(func() {
		written := map[*line]chan struct{}{}
		for l := range m.lines {
			if c := &m.court; (c.adjourned || len(c.settled) > 0) && !c.condemned[l.rank] {
				written[l] = make(chan struct{})
				l.send(message{Farewell: true, written: written[l]})
			}
		}
		sent <- written
	})
	expired := time.After(speechTime)
	for l, written := range <-sent {
		select {
		case <-written:
		case <-l.done:
		case <-expired:
			return
		}
	}
}

func (m *Monitor) onFarewell() {
	// A rank that the others have given up on need not be closing.
	if c := &m.court; m.state.ClosedAt != "" && !c.adjourned {
		c.adjourned = true
		m.Leaving()
		m.spawn(m.config.PeerLeft)
		if c.inquiry != nil && provable(c.inquiry.finding.Cause) {
			c.inquiry = nil
		}
	}
}
