package monitor

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
)

// errClosedInOrder means an orderly close: the peer ended a connection with a FIN, and not with a reset.
var errClosedInOrder = errors.New("closed in order")

// A conn is a connection to another rank's monitor. It queues messages while it is still being dialed.
type conn struct {
	rank int
	// number is n for the nth connection that this rank has dialed, and 0 for one that it accepted.
	number int
	outbox outbox
	// done is closed when close is called or the connection ends.
	done  <-chan struct{}
	close context.CancelFunc
	// reachability is that of the route's known address, and elsewhere that of its others.
	reachability, elsewhere reachability

	// The fields below belong to the main goroutine. An accepted conn is registered by its first message.
	connected, registered, liveness bool
	// addr is the address that a dialed conn has connected to.
	addr string
	// answered is set once a ping on a dialed conn has been answered.
	answered bool
	// inFlight holds what has been sent on a dialed conn since the last ping that was answered, so
	// that a replacement can send it again. Verdicts are left to the relay.
	inFlight queue
}

func (m *Monitor) newConn(rank int) (*conn, context.Context) {
	ctx, cancel := context.WithCancel(m.ctx)
	return &conn{rank: rank, outbox: outbox{changed: transport.NewBell()}, done: ctx.Done(), close: cancel}, ctx
}

// send never blocks. On an accepted conn, any goroutine may call it.
func (c *conn) send(msg message) {
	if c.number > 0 && msg.Verdict == nil {
		c.inFlight.put(msg)
	}
	c.outbox.put(msg)
}

// dial returns a conn that connects after a delay. The main goroutine calls connected if the dial
// succeeds, and calls ended with the reason when the dial fails or the connection ends.
// refusalEndsDial is as in a route.
func (m *Monitor) dial(rank int, delay time.Duration, refusalEndsDial bool, connected func(*conn), ended func(*conn, error)) *conn {
	c, ctx := m.newConn(rank)
	m.conns.dials++
	c.number = m.conns.dials
	c.reachability.dialingSince = time.Now().Add(delay)
	c.elsewhere.dialingSince = c.reachability.dialingSince
	route := m.routeTo(rank, refusalEndsDial)
	m.spawn(func() {
		select {
		case <-time.After(delay):
		case <-c.done:
		}
		s, addr, err := m.connect(ctx, c, route)
		if err == nil {
			c.reachability.noteConnected(s)
			m.post(func() {
				c.connected, c.addr = true, addr
				m.noteAddress(rank, addr)
				connected(c)
			})
			err = m.exchange(c, s)
		}
		c.close()
		m.post(func() {
			m.unregister(c)
			ended(c, err)
		})
	})
	return c
}

// serve runs a connection that another rank dialed.
func (m *Monitor) serve(s transport.Stream, rank int) {
	c, _ := m.newConn(rank)
	c.connected = true
	err := m.exchange(c, s)
	m.post(func() {
		m.unregister(c)
		// The close of any other conn means nothing, since a rank closes those when it no longer needs them.
		if c.liveness && errors.Is(err, errClosedInOrder) {
			m.noteOrderlyClose(rank)
		}
	})
}

// exchange reads and writes messages until the connection ends, and returns why it has.
func (m *Monitor) exchange(c *conn, s transport.Stream) error {
	m.spawn(func() {
		<-c.done
		_ = s.Close()
	})
	wrote := make(chan error, 1)
	m.spawn(func() { wrote <- c.write(s) })
	err := m.read(c, s)
	c.close()
	writeErr := <-wrote
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	// The kernel reports a reset only once. If a write got it, the reader saw what looks like an orderly close.
	if writeErr != nil && !errors.Is(writeErr, syscall.EPIPE) && !errors.Is(writeErr, net.ErrClosed) {
		return writeErr
	}
	return errClosedInOrder
}

func (m *Monitor) read(c *conn, s transport.Stream) error {
	reader := bufio.NewReaderSize(s, 512)
	for {
		line, err := reader.ReadBytes('\n')
		if err != nil {
			return err
		}
		msg := new(message)
		if err := json.Unmarshal(line, msg); err != nil {
			return err
		}
		m.post(func() {
			m.conns.heardAt[c.rank] = m.now
			if c.number == 0 && !c.registered {
				m.register(c, msg.Liveness)
			}
			m.handle(c, msg)
		})
	}
}

// write does not close the conn after an error. The reader does, once it has read the peer's last messages.
func (c *conn) write(s transport.Stream) error {
	encoder := json.NewEncoder(s)
	for {
		select {
		case <-c.outbox.changed:
		case <-c.done:
			return nil
		}
		batch, written := c.outbox.take()
		for i := range batch {
			if err := encoder.Encode(&batch[i]); err != nil {
				return err
			}
		}
		if written != nil {
			close(written)
		}
	}
}

// A connTable holds a monitor's connections.
type connTable struct {
	// dials counts the conns dialed so far.
	dials int
	// active holds the conns that get broadcasts: the probes' and the accepted ones. It has no liveness conns (death.go).
	active map[*conn]bool
	// accepted holds the latest conn of each kind that each rank has dialed to this one.
	accepted map[acceptKey]*conn
	// liveness holds the liveness conns that this rank has dialed. None is dialed before nextLiveness.
	liveness     map[int]*conn
	nextLiveness time.Duration
	// addrs holds the address at which each rank was last reached.
	addrs map[int]string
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
