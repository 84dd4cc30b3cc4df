package monitor

import (
	"errors"
	"maps"
	"slices"
	"time"
)

// A process that dies closes its connections in order, but resets those on which it had unread
// bytes, and a firewall can forge a reset. A rank that was stopped, or whose memory takes the
// kernel a while to free, always has an unread ping. So ranks also keep lifelines: connections
// on which nothing is sent until one end leaves, and which death therefore closes in order.
//
// Each rank dials one to the next rank and one to the rank half the job away, so that a death can
// be proved even if the rank's neighbours, or all the ranks of its host, die with it.
const (
	lifelineRetry = time.Second
	// lifelineTime is the longest that start-up waits for them.
	lifelineTime = 500 * time.Millisecond
)

// AwaitLifelines returns once other ranks could prove this one's death, or that has had its time.
func (m *Monitor) AwaitLifelines() {
	dialed := make(chan []*line, 1)
	m.post(func() {
		m.tendLifelines()
		dialed <- slices.Collect(maps.Values(m.peers.lifelines))
	})
	flush(<-dialed, lifelineTime)
}

func (m *Monitor) tendLifelines() {
	m.keepLifeline(m.rank + 1)
	m.keepLifeline(m.rank + (m.ranks+1)/2)
}

// keepLifeline makes sure of one to the first rank from start on that is still in the job.
func (m *Monitor) keepLifeline(start int) {
	rank := start % m.ranks
	for rank != m.rank && m.court.condemned[rank] {
		rank = (rank + 1) % m.ranks
	}
	if rank == m.rank || m.peers.lifelines[rank] != nil || m.now < m.peers.nextLifeline || m.leaving.Load() {
		return
	}
	l := m.dial(rank, 0, func(*line) {}, m.lifelineEnded)
	l.lifeline, m.peers.lifelines[rank] = true, l
	l.send(message{Lifeline: true})
}

func (m *Monitor) lifelineEnded(l *line, err error) {
	delete(m.peers.lifelines, l.rank)
	m.peers.nextLifeline = m.now + lifelineRetry
	if errors.Is(err, errClosedInOrder) {
		m.noteClosed(l.rank)
	}
}
