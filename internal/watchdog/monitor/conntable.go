package monitor

import (
	"maps"
	"slices"
	"time"
)

// A connTable holds a monitor's connections.
type connTable struct {
	// dials counts the conns dialed so far.
	dials int
	// active holds the conns that get broadcasts: each probe's, and the accepted ones. It has no liveness conns.
	active map[*conn]bool
	// accepted holds the latest conn of each kind that each rank has dialed to this one.
	accepted map[acceptKey]*conn
	// liveness holds the liveness conns that this rank has dialed. None is dialed before nextLiveness.
	liveness     map[int]*conn
	nextLiveness time.Duration
	// heardAt holds when the latest message came from each rank, on any conn.
	heardAt map[int]time.Duration
}

type acceptKey struct {
	rank     int
	liveness bool
}

// list returns the active conns. A rank that is about to end may use its liveness conns too.
func (t *connTable) list(withLiveness bool) []*conn {
	conns := slices.Collect(maps.Keys(t.active))
	if !withLiveness {
		return conns
	}
	for _, c := range t.accepted {
		if c.liveness {
			conns = append(conns, c)
		}
	}
	return slices.AppendSeq(conns, maps.Values(t.liveness))
}

// connectedTo reports whether more messages from a rank may be waiting to be read.
func (t *connTable) connectedTo(rank int) bool {
	return slices.ContainsFunc(t.list(false), func(c *conn) bool { return c.rank == rank && c.connected })
}

// sendTo sends a message on the conn of a rank's probe. A message to this rank itself is handled at
// once, and must be of a kind that needs no reply.
func (m *Monitor) sendTo(rank int, msg message) {
	if rank == m.rank {
		m.handle(&conn{rank: rank}, &msg)
	} else {
		m.probe(rank).conn.send(msg)
	}
}

// broadcast sends a message on every active conn except one, which may be nil.
func (m *Monitor) broadcast(msg message, except *conn) {
	for c := range m.conns.active {
		if c != except {
			c.send(msg)
		}
	}
}

func (m *Monitor) activate(c *conn) {
	m.conns.active[c] = true
	m.relay.catchUp(c)
}

// register adds an accepted conn, once its first message has shown its kind. It closes the peer's
// earlier conn of that kind: the peer has abandoned it, but the network may never deliver its close.
func (m *Monitor) register(c *conn, liveness bool) {
	c.registered, c.liveness = true, liveness
	key := acceptKey{c.rank, liveness}
	if earlier := m.conns.accepted[key]; earlier != nil {
		earlier.close()
	}
	m.conns.accepted[key] = c
	if !liveness {
		m.activate(c)
	} else if m.verdicts.ending {
		m.relay.catchUp(c)
	}
}

// unregister removes a conn that has ended.
func (m *Monitor) unregister(c *conn) {
	delete(m.conns.active, c)
	if key := (acceptKey{c.rank, c.liveness}); m.conns.accepted[key] == c {
		delete(m.conns.accepted, key)
	}
	if p := m.probes[c.rank]; p != nil && p.proof != "" {
		m.Nudge() // The proof may have been waiting for this conn's last messages.
	}
}

// peerMayRead reports whether the other end of a conn can be expected to read it.
func (m *Monitor) peerMayRead(c *conn) bool {
	return !m.verdicts.lost[c.rank] && (c.connected || !m.deadOrRefusing(c.rank))
}
