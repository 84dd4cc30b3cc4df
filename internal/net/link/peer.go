package link

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

type connState uint8

const (
	unconnected connState = iota
	dialing
	opening
	// openingUCX is the state opening, for a UCX connection that the peer dialed. If UCX finds no path, the peer dials
	// again over another network.
	openingUCX
	connected
	// A connection that is down never comes back.
	down
)

// A Peer is the link to one other rank.
type Peer struct {
	node     *Node
	rank     int
	counters *Counters

	state   connState
	conn    transport.Conn // nil unless connected
	network transport.Network
	// guarded is the form of conn that can read and write memory that may fault. It is nil if there is none.
	guarded transport.Conn
	// putter is set if the connection supports RDMA writes. It stays set after the connection ends, for Revoke.
	putter transport.Putter
	// readable is set until a read finds nothing. full is set from a short write until the transport reports a change.
	readable, full bool
	// active and urgent say which of the Node's queues the peer is in.
	active, urgent bool

	credit [wire.Classes]Credit
	// owed has a bit for each class with credit to return. creditDue is set if it must not wait for other output.
	owed      uint
	creditDue bool
	// backlog holds the frames that wait for credit. Each belongs to an operation, so -ll:inflight bounds their number.
	backlog [wire.Classes]fifo.Queue[frame]
	// control holds the encoded control frames, which need no output buffer. The bytes before controlSent have been
	// written. Credit bounds its length.
	control     []byte
	controlSent int

	out     output
	in      input
	replies replies
}

type frame struct {
	kind wire.Kind
	body []byte
}

func newPeer(n *Node, rank int) *Peer {
	p := &Peer{node: n, rank: rank, counters: n.config.Counters(rank)}
	for class := range wire.Classes {
		p.credit[class] = NewCredit(class.Window(n.Ranks()))
	}
	p.out.window = p.credit[wire.Data].Available()
	p.out.flow = n.config.Pool.NewFlow(rank, poolClient{p})
	if n.closed {
		p.state = down
	}
	return p
}

// Rank returns the peer's number.
func (p *Peer) Rank() int { return p.rank }

// Network returns the network of the peer's connection. It is valid once the peer has connected.
func (p *Peer) Network() transport.Network { return p.network }

func (p *Peer) markActive() {
	if !p.active {
		p.active = true
		p.node.active.Push(p)
	}
}

func (p *Peer) markUrgent() {
	if !p.urgent {
		p.urgent = true
		p.node.urgent.Push(p)
	}
}

// Credit returns how many frames of a class may be posted now.
func (p *Peer) Credit(class wire.Class) int { return p.credit[class].Available() }

// CreditOf returns a class's Credit, for a protocol that calls Spend and Take itself. [Peer.Release] returns credit.
func (p *Peer) CreditOf(class wire.Class) *Credit { return &p.credit[class] }

// Post queues a control frame. The next Flush writes it, unless it must wait for credit. If the connection is down,
// Post drops the frame, because a verdict will fail its operation.
func (p *Peer) Post(kind wire.Kind, body []byte) { p.PostInBurst(kind, body, false) }

// PostInBurst is like Post. If inBurst is set, the frame waits for the next poll, to share a write with later frames.
func (p *Peer) PostInBurst(kind wire.Kind, body []byte, inBurst bool) {
	if len(body) > wire.MaxBodyBytes {
		panic(fmt.Sprintf("link: a frame of kind %d has %d B", kind, len(body)))
	}
	if p.state == down {
		return
	}
	p.noteReply()
	class := kind.Class()
	if class != wire.Reply {
		if p.Credit(class) == 0 {
			p.node.config.CreditStalls.Add(1)
			p.backlog[class].Push(frame{kind: kind, body: slices.Clone(body)})
			return
		}
		p.credit[class].Spend(1)
	}
	p.queueControl(kind, body)
	p.connect()
	if inBurst && p.node.config.Batch && len(p.control) < burstBytes {
		p.markActive()
	} else {
		p.markUrgent()
	}
}

func (p *Peer) queueControl(kind wire.Kind, body []byte) {
	p.control = append(wire.AppendHeader(p.control, kind, len(body)), body...)
}

// Release returns n units of credit to the peer. They go with the next write, or at once if the Credit is Urgent.
func (p *Peer) Release(class wire.Class, n int) {
	p.owed |= 1 << class
	p.credit[class].Release(uint64(n))
	if p.credit[class].Urgent() {
		p.creditDue = true
		p.markUrgent()
	}
}

// releaseLazily is Release for one frame that nothing waits on. Its credit goes only with that of several others: for
// the smallest frames, a Credit in every reply would double their number.
func (p *Peer) releaseLazily(class wire.Class) {
	if credit := &p.credit[class]; credit.Due() {
		p.Release(class, 1)
	} else {
		credit.Release(1)
	}
}

// queueCredit queues credit after the queued replies, so a peer gets no more credit until it has read them.
func (p *Peer) queueCredit() {
	p.creditDue = false
	for ; p.owed != 0; p.owed &= p.owed - 1 {
		class := bits.TrailingZeros(p.owed)
		p.queueControl(wire.Credit, p.node.Body().Uint8(uint8(class)).Uint64(p.credit[class].Advertise()))
	}
}

func (p *Peer) onCredit(body []byte) error {
	r := wire.NewReader(body)
	class, total := wire.Class(r.Uint8()), r.Uint64()
	if r.End() != nil || class >= wire.Classes {
		return wire.ErrMalformed
	}
	if valid := p.credit[class].Return(total); !valid {
		return wire.ErrMalformed
	}
	if class == wire.Data {
		p.acknowledge(total)
	}
	for backlog := &p.backlog[class]; backlog.Len() > 0 && p.Credit(class) > 0; {
		next := backlog.Pop()
		p.Post(next.kind, next.body)
	}
	for _, f := range p.node.creditHandlers[class] {
		f(p)
	}
	return nil
}

// Break closes the connection, so that no more of the peer's bytes are read. The items stay unfinished until the
// watchdog has found the cause.
func (p *Peer) Break(reason error) {
	if p.state == down {
		return
	}
	p.closeConn()
	text := describeFailure(reason)
	p.counters.Failure.Store(&text)
	p.node.config.Log.Info("connection ended", "peer", p.rank, "reason", text)
	p.node.config.Broken()
}

// Drop closes the link permanently. It finishes every item with err in the next Flush, or as soon as no asynchronous
// fill is reading their sources.
func (p *Peer) Drop(err *fault.Error) {
	p.closeConn()
	p.backlog = [wire.Classes]fifo.Queue[frame]{}
	p.out.dropped, p.out.hasFailedItems = err, true
}

// Dropped reports whether Drop has been called.
func (p *Peer) Dropped() bool { return p.out.dropped != nil }

func (p *Peer) closeConn() {
	if p.conn != nil {
		_ = p.conn.Close()
	}
	p.state, p.conn, p.readable = down, nil, false
	p.control, p.controlSent = nil, 0
	p.counters.Connecting.Store(false)
	p.endInput()
	p.markUrgent()
}
