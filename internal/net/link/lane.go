package link

import (
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

type connState uint8

const (
	unconnected connState = iota
	// A lane is connecting while its attempt dials, greets or opens a connection.
	connecting
	connected
	// A lane that is down never connects again.
	down
)

// A Lane is an ordered stream of frames between two ranks. It has one connection at a time, and if that is lost it goes
// on over the next from where it was (resume.go).
//
// A link's main lane carries control frames and small items in both directions. A bulk lane carries the large items of
// one rank, its owner, and only their acknowledgements in the other direction.
type Lane struct {
	node     *Node
	peer     *Peer
	rank     int
	number   snapshot.LaneNumber
	index    int
	counters *LaneCounters

	state   connState
	conn    transport.Conn // nil unless connected
	network transport.Network
	// guarded is the form of conn that can read and write memory that may fault. It is nil if there is none.
	guarded transport.Conn
	// readable is set until a read finds nothing. full is set from a short write until the transport reports a change.
	readable, full bool
	// active, urgent and wantsStep say which of the Node's queues the lane is in, and watched that it is in its checks.
	active, urgent, wantsStep, watched bool
	// unlockable is set if the lane is a bulk lane whose connection allows steps. step is the one that is running.
	unlockable transport.Unlockable
	step       *Step

	// A bulk lane uses only the credit of class Data.
	credit [wire.Classes]Credit
	// owed has a bit for each class with credit to return. creditDue is set if it must not wait for other output.
	owed      uint
	creditDue bool
	control   controlOutput

	out     output
	in      input
	replies replies
	load    load
	path    path
	checks  lastChecks
}

func (l *Lane) init(p *Peer, rank int, number snapshot.LaneNumber, index int, counters *LaneCounters) {
	n := p.node
	l.node, l.peer, l.rank, l.number, l.index, l.counters = n, p, rank, number, index, counters
	for class := range wire.Classes {
		l.credit[class] = NewCredit(class.Window(n.Ranks()))
	}
	l.out.window = l.credit[wire.Data].Available()
	l.out.flow = n.config.Pool.NewFlow(rank, poolClient{l})
	if n.closed {
		l.state = down
	}
}

// Rank returns the number of the rank at the other end.
func (l *Lane) Rank() int { return l.rank }

// Peer returns the link that the lane is part of.
func (l *Lane) Peer() *Peer { return l.peer }

// Network returns the network of the lane's latest connection. It is valid once the lane has connected.
func (l *Lane) Network() transport.Network { return l.network }

func (l *Lane) isMain() bool { return l.number == snapshot.MainLane }

func (l *Lane) markActive() {
	if !l.active {
		l.active = true
		l.node.active.Push(l)
	}
}

func (l *Lane) markUrgent() {
	if !l.urgent {
		l.urgent = true
		l.node.urgent.Push(l)
	}
}

// shutDown closes the lane's connection for good.
func (l *Lane) shutDown() {
	l.finishStep()
	l.endAttempt()
	l.closeRetired()
	if l.conn != nil {
		_ = l.conn.Close()
	}
	l.state, l.conn, l.readable = down, nil, false
	l.control = controlOutput{}
	l.endInput()
	l.markUrgent()
}

// A PerLane holds a T for each lane that has needed one. The zero value is empty.
type PerLane[T any] struct{ values []*T }

// Of returns the lane's T, which starts as the zero value.
func (t *PerLane[T]) Of(l *Lane) *T {
	if missing := l.index + 1 - len(t.values); missing > 0 {
		t.values = append(t.values, make([]*T, missing)...)
	}
	if t.values[l.index] == nil {
		t.values[l.index] = new(T)
	}
	return t.values[l.index]
}

// Find returns the lane's T, or nil if it has none.
func (t *PerLane[T]) Find(l *Lane) *T {
	if l.index < len(t.values) {
		return t.values[l.index]
	}
	return nil
}

// All yields every T.
func (t *PerLane[T]) All(yield func(*T) bool) {
	for _, value := range t.values {
		if value != nil && !yield(value) {
			return
		}
	}
}
