package monitor

import (
	"maps"
	"slices"
	"time"
)

// peers is what a monitor keeps on its connections, besides the probes and the lines in use.
type peers struct {
	// dials counts the lines dialed so far.
	dials int
	// lifelines holds those that this rank has dialed. None is dialed before nextLifeline.
	lifelines    map[int]*line
	nextLifeline time.Duration
	// accepted holds the latest line and lifeline that each rank has dialed to this one.
	accepted map[caller]*line
	// heard holds when the latest message came from each rank, on any line.
	heard   map[int]time.Duration
	relay   relay
	witness witness
}

type caller struct {
	rank     int
	lifeline bool
}

func newPeers(self int, contacts []Contact) peers {
	return peers{
		lifelines: map[int]*line{}, accepted: map[caller]*line{}, heard: map[int]time.Duration{},
		relay: relay{acknowledged: map[int]int{}}, witness: newWitness(self, contacts),
	}
}

// use makes a line one of those that get this rank's news.
func (m *Monitor) use(l *line) {
	m.lines[l] = struct{}{}
	m.peers.relay.catchUp(l)
}

// admit takes up an accepted line, whose first message has shown whether it is a lifeline. The
// caller has given up on any earlier one, though the network may never deliver its end.
func (m *Monitor) admit(l *line, lifeline bool) {
	l.admitted, l.lifeline = true, lifeline
	from := caller{rank: l.rank, lifeline: lifeline}
	if earlier := m.peers.accepted[from]; earlier != nil {
		earlier.hangUp()
	}
	m.peers.accepted[from] = l
	if !lifeline {
		m.use(l)
	} else if m.court.ending {
		m.peers.relay.catchUp(l)
	}
}

// forget takes the news that a line has ended.
func (m *Monitor) forget(l *line) {
	delete(m.lines, l)
	if from := (caller{rank: l.rank, lifeline: l.lifeline}); m.peers.accepted[from] == l {
		delete(m.peers.accepted, from)
	}
	if p := m.probes[l.rank]; p != nil && p.proof != "" {
		m.Nudge()
	}
}

// allLines returns the lines in use. A rank that is about to end may use its lifelines too.
func (m *Monitor) allLines(withLifelines bool) []*line {
	lines := slices.Collect(maps.Keys(m.lines))
	if !withLifelines {
		return lines
	}
	for from, l := range m.peers.accepted {
		if from.lifeline {
			lines = append(lines, l)
		}
	}
	return slices.AppendSeq(lines, maps.Values(m.peers.lifelines))
}

// connectedTo reports whether anything more from a rank may be waiting to be read.
func (m *Monitor) connectedTo(rank int) bool {
	for l := range m.lines {
		if l.rank == rank && l.connected {
			return true
		}
	}
	return false
}

// mayRead reports whether the other end of a line can be expected to read it.
func (m *Monitor) mayRead(l *line) bool {
	p := m.probes[l.rank]
	return !m.court.condemned[l.rank] && (l.connected || p == nil || p.refusal == nil && p.proof == "")
}
