package monitor

import (
	"errors"
	"maps"
	"slices"
	"time"
)

// When a process dies, the kernel closes its connections in order, but resets those that have unread
// bytes, and a firewall can forge a reset. A rank that was stopped, or whose memory takes a while to
// free, always has an unread ping. So ranks also keep liveness connections. Nothing is sent on those
// until one end is about to exit, so a death closes them in order.
//
// Each rank dials one to the next rank and one to the rank half the job away. A death can then be
// proved even if the rank's neighbours, or all the ranks on its host, die with it.
const (
	livenessRetry = time.Second
	// livenessTimeout is the longest that start-up waits for the liveness connections.
	livenessTimeout = 500 * time.Millisecond
)

// AwaitLifelines returns once other ranks could prove this rank's death, or after livenessTimeout.
func (m *Monitor) AwaitLifelines() {
	dialed := make(chan []*conn, 1)
	m.post(func() {
		m.dialLivenessConns()
		dialed <- slices.Collect(maps.Values(m.conns.liveness))
	})
	flush(<-dialed, livenessTimeout)
}

// dialLivenessConns dials the liveness conns that are missing. It passes over lost ranks.
func (m *Monitor) dialLivenessConns() {
	for _, distance := range []int{1, (m.ranks + 1) / 2} {
		rank := (m.rank + distance) % m.ranks
		for rank != m.rank && m.verdicts.lost[rank] {
			rank = (rank + 1) % m.ranks
		}
		if rank == m.rank || m.conns.liveness[rank] != nil || m.now < m.conns.nextLiveness || m.jobIsQuiet.Load() {
			continue
		}
		c := m.dial(rank, 0, func(*conn) {}, m.onLivenessConnEnded)
		c.liveness = true
		m.conns.liveness[rank] = c
		c.send(message{Liveness: true})
	}
}

func (m *Monitor) onLivenessConnEnded(c *conn, err error) {
	delete(m.conns.liveness, c.rank)
	m.conns.nextLiveness = m.now + livenessRetry
	if errors.Is(err, errClosedInOrder) {
		m.noteOrderlyClose(c.rank)
	}
}
