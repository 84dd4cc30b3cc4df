package collective

import (
	"bytes"
	"slices"

	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

const (
	// maxCallBytes is longer than the name of any call.
	maxCallBytes = 512
	// maxNames is how many received names are kept for reuse.
	maxNames = 256
)

// A step is one message of an exchange, in a frame of kind wire.Step. A value that does not fit the frame follows as
// its tail, if the sender has credit for that. Otherwise the receiver asks for the value (wire.Pull, wire.Piece) once it
// has entered that exchange, so a rank that is late to one group does not hold up another. Steps use no output buffer
// and need no acknowledgement.
type step struct {
	from             int
	channel          uint64
	validDuringClose bool
	role             role
	// The value has size bytes once all of it has arrived.
	partial
	size int
	// credit is what the step's tail has taken of class wire.EagerStep, or 0 if it has none.
	credit int
	pulled bool
}

func creditFor(valueBytes int) int { return (valueBytes + wire.StepUnitBytes - 1) / wire.StepUnitBytes }

// post sends a step whose value is the concatenation of parts. It returns a copy of the value if the receiver must pull
// it.
func (e *Engine) post(rank int, id uint64, s *step, parts [][]byte) (unpulled []byte) {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	b := e.node.Body().Uint64(id).Bool(s.validDuringClose).Uint8(uint8(s.role)).Uint8(uint8(s.lacks)).Uint64(s.number)
	b = appendCaller(b, &s.callers[0]).Bool(s.mismatched())
	if s.mismatched() {
		b = appendCaller(b, &s.callers[1])
	}
	b = wire.AppendError(b, s.err).Uint32(uint32(size))

	switch peer, credit := e.node.Peer(rank), creditFor(size); {
	case len(b)+1+size <= wire.MaxBodyBytes:
		b = b.Bool(false)
		for _, part := range parts {
			b = append(b, part...)
		}
		peer.Post(wire.Step, b)
	case peer.Credit(wire.EagerStep) >= credit && peer.Credit(wire.Step.Class()) > 0:
		peer.CreditOf(wire.EagerStep).Spend(credit)
		peer.PostWithTail(wire.Step, b.Bool(true), parts)
	default:
		peer.Post(wire.Step, b.Bool(false))
		return bytes.Join(parts, nil)
	}
	return nil
}

func appendCaller(b wire.Body, c *caller) wire.Body {
	return b.Int32(c.rank).Text(c.call, maxCallBytes).Int32(c.culprits)
}

// send sends the exchange's partial result to a member.
func (x *exchange) send(ch *channel, member int, r role) {
	e, rank := x.engine, x.group.ranks[member]
	if r != toAll && r != tooLong { // All members must get the same step in that round.
		x.checkBorrowed()
	}
	parts := e.parts[:0]
	switch {
	case r == announce || r == tooLong || !x.hasValue():
	case x.merge.routes:
		parts = x.routeOut(parts, member, r)
	default:
		parts = append(parts, x.value)
	}
	rest := e.post(rank, ch.id, &step{validDuringClose: x.validDuringClose, role: r, partial: x.partial}, parts)
	clear(parts)
	e.parts = parts
	if rest != nil {
		if x.unpulled == nil {
			x.unpulled = map[int][]byte{}
		}
		x.unpulled[rank] = rest
	}
}

func (e *Engine) onStep(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	id := r.Uint64()
	s := e.spareSteps.Get()
	s.from, s.credit, s.pulled = from.Rank(), 0, false
	s.validDuringClose, s.role, s.lacks, s.number = r.Bool(), role(r.Uint8()), lack(r.Uint8()), r.Uint64()
	e.readCaller(&r, &s.callers[0])
	s.callers[1] = caller{}
	if mismatched := r.Bool(); mismatched {
		e.readCaller(&r, &s.callers[1])
	}
	s.err, s.size = wire.ReadError(&r), int(r.Uint32())
	hasTail, value := r.Bool(), r.Bytes(r.Len())
	if r.End() != nil || s.size < len(value) || s.size/e.node.Ranks() > 2*maxEagerBytes || e.filling[s.from] != nil {
		return wire.ErrMalformed
	}
	s.value = append(e.buffers.get(), value...)
	if !hasTail {
		e.deliverStep(id, s)
		return nil
	}
	s.credit = creditFor(s.size)
	if hadCredit := from.CreditOf(wire.EagerStep).Take(s.credit); !hadCredit || s.credit == 0 {
		return wire.ErrMalformed
	}
	s.value = slices.Grow(s.value[:0], s.size)[:s.size]
	s.channel, e.filling[s.from] = id, s
	from.ExpectTail(s.value, e.tailDone)
	return nil
}

func (e *Engine) readCaller(r *wire.Reader, c *caller) {
	c.rank = r.Int32()
	// A reused step often has the right name already.
	if name := r.Text(); c.call != string(name) {
		c.call = e.names[string(name)]
		if c.call == "" {
			if len(e.names) == maxNames {
				clear(e.names)
			}
			c.call = string(name)
			e.names[c.call] = c.call
		}
	}
	c.culprits = r.Int32()
}

func (e *Engine) onTail(from *link.Peer) {
	s := e.filling[from.Rank()]
	e.filling[s.from] = nil
	e.deliverStep(s.channel, s)
}

func (e *Engine) deliverStep(id uint64, s *step) {
	ch := e.channel(id)
	ch.inbox = append(ch.inbox, s)
	e.advance(ch)
}

func (e *Engine) recycleStep(s *step) {
	if s.credit > 0 {
		e.node.Peer(s.from).Release(wire.EagerStep, s.credit)
	}
	s.dropValue(&e.buffers)
	s.err = nil
	e.spareSteps.Put(s)
}

// findWhole returns the index in the inbox of a rank's next step, or -1 if that has not arrived in full. It pulls the
// value of a long step.
func (e *Engine) findWhole(ch *channel, rank int) int {
	at := ch.firstFrom(rank)
	if at < 0 {
		return at
	}
	s := ch.inbox[at]
	if len(s.value) == s.size {
		return at
	}
	if !s.pulled {
		s.pulled = true
		s.value = slices.Grow(s.value, s.size-len(s.value))
		e.node.Peer(rank).Post(wire.Pull, e.node.Body().Uint64(ch.id))
	}
	return -1
}

// onPull sends the value of a long step. Here and in onPiece, the step is gone if a verdict has broken the group.
func (e *Engine) onPull(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	ch := e.channels[r.Uint64()]
	if ch != nil && ch.queue.Len() > 0 {
		x := ch.queue.At(0)
		for piece := range slices.Chunk(x.unpulled[from.Rank()], wire.MaxBodyBytes-8) {
			from.Post(wire.Piece, append(e.node.Body().Uint64(ch.id), piece...))
		}
		delete(x.unpulled, from.Rank())
		e.advance(ch)
	}
	return r.End()
}

func (e *Engine) onPiece(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	ch, piece := e.channels[r.Uint64()], r.Bytes(r.Len())
	if ch == nil || ch.firstFrom(from.Rank()) < 0 {
		return r.End()
	}
	if s := ch.inbox[ch.firstFrom(from.Rank())]; s.pulled {
		s.value = append(s.value, piece...)
		if len(s.value) > s.size {
			return wire.ErrMalformed
		}
		e.advance(ch)
	}
	return r.End()
}
