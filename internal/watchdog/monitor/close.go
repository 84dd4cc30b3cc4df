package monitor

import (
	"time"
)

// A fault in the last steps of Close lets some ranks learn that the job is quiet, and
// leave, while others still wait to. Those would take each departure for a loss. So a
// rank that leaves a quiet job after any trouble says so, and whoever hears it leaves
// too. A job without trouble sends none of this.

// closingTime is how long Close waits for its last words to be written, to a connection or to
// standard error. Only a reader that has stopped makes it wait that long.
const closingTime = time.Second

// sayLastWords returns once every verdict, and the farewell if one is due, has been written
// to every line, or has had time to be.
func (m *Monitor) sayLastWords(quiet bool) {
	type lines struct{ connected, dialing []*line }
	sent := make(chan lines, 1)
	m.post(func() {
		var awaited lines
		farewell := quiet && (m.court.adjourned || len(m.court.settled) > 0)
		for _, l := range m.allLines(true) {
			if !farewell && m.peers.relay.count == 0 || !m.mayRead(l) {
				continue
			}
			if l.lifeline && !m.court.ending {
				m.peers.relay.catchUp(l)
			}
			if farewell {
				l.send(message{Farewell: true})
			}
			if l.connected {
				awaited.connected = append(awaited.connected, l)
			} else {
				awaited.dialing = append(awaited.dialing, l)
			}
		}
		sent <- awaited
	})
	awaited := <-sent
	flush(awaited.dialing, speechTime)
	flush(awaited.connected, closingTime)
}

// flush returns once each line has written all that it was sent or has ended, or after patience.
func flush(lines []*line, patience time.Duration) {
	for _, l := range lines {
		awaitEither(l.outbox.flushed(), l.done, &patience)
	}
}

// awaitEither waits for one of two channels, and takes the time from patience. It counts in
// short steps, so that time in which the process did not get to run costs only one of them.
func awaitEither(a, b <-chan struct{}, patience *time.Duration) {
	const step = 20 * time.Millisecond
	for ; *patience > 0; *patience -= step {
		select {
		case <-a:
			return
		case <-b:
			return
		case <-time.After(step):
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
