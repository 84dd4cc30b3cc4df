package collective

import (
	"slices"

	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// maxCallBytes is longer than any Call's Name.
const maxCallBytes = 512

// A step is one message of a collective. Its first frame (wire.Step) is sent at once. The receiver asks for the rest
// (wire.Pull, wire.Piece) only when it has entered that collective, so a rank that is late to one group does not hold
// credit that another group needs. Steps use no output buffer, so they still flow when the pool is starved.
type step struct {
	from             int
	validDuringClose bool
	role             role
	// The value has size bytes once all of it has arrived.
	partial
	size   int
	pulled bool
}

// post sends the step's first frame, and returns the part of the value that did not fit.
func (s *step) post(node *progress.Node, rank int, group uint64) []byte {
	b := node.Body().Uint64(group).Bool(s.validDuringClose).Uint8(uint8(s.role))
	for _, c := range s.callers {
		b = b.Int32(c.rank).Text(c.call, maxCallBytes).Int32(c.culprits)
	}
	b = b.Int64(int64(len(s.value)))
	first := min(len(s.value), wire.MaxBodyBytes-len(b))
	node.Peer(rank).Post(wire.Step, append(b, s.value[:first]...))
	return s.value[first:]
}

func (x *exchange) send(rank int, r role) {
	s := step{validDuringClose: x.validDuringClose, role: r, partial: x.partial}
	if r == announce || r == tooLong {
		s.value = nil
	}
	rest := s.post(x.engine.node, rank, x.group.id)
	if len(rest) > 0 {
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
	s.from, s.pulled = from.Rank(), false
	s.validDuringClose, s.role = r.Bool(), role(r.Uint8())
	for i := range s.callers {
		c := &s.callers[i]
		c.rank = r.Int32()
		// A reused step often has the right name already, and keeping it saves an allocation.
		if call := r.Text(); c.call != string(call) {
			c.call = string(call)
		}
		c.culprits = r.Int32()
	}
	s.size = int(r.Int64())
	s.value = append(s.value[:0], r.Bytes(r.Len())...)
	if r.End() != nil || s.size < len(s.value) || s.size/e.node.Ranks() > 2*MaxValueBytes {
		return wire.ErrMalformed
	}
	state := e.groupState(id)
	state.inbox = append(state.inbox, s)
	e.advance(state)
	return nil
}

// firstFrom returns the index in the inbox of a rank's oldest step, or -1.
func (state *groupState) firstFrom(rank int) int {
	return slices.IndexFunc(state.inbox, func(s *step) bool { return s.from == rank })
}

func (state *groupState) remove(at int) *step {
	s := state.inbox[at]
	state.inbox = slices.Delete(state.inbox, at, at+1)
	return s
}

// take returns a rank's next step, or nil if that has not arrived in full. It pulls the rest of a long step.
func (e *Engine) take(state *groupState, rank int) *step {
	at := state.firstFrom(rank)
	if at < 0 {
		return nil
	}
	s := state.inbox[at]
	if len(s.value) == s.size {
		return state.remove(at)
	}
	if !s.pulled {
		s.pulled = true
		s.value = slices.Grow(s.value, s.size-len(s.value))
		e.node.Peer(rank).Post(wire.Pull, e.node.Body().Uint64(state.id))
	}
	return nil
}

// onPull sends the rest of a long step. Here and in onPiece, the step is gone if a verdict has broken the group.
func (e *Engine) onPull(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	state := e.groups[r.Uint64()]
	if state != nil && state.calls.Len() > 0 {
		x := state.calls.At(0)
		for piece := range slices.Chunk(x.unpulled[from.Rank()], wire.MaxBodyBytes-8) {
			from.Post(wire.Piece, append(e.node.Body().Uint64(state.id), piece...))
		}
		delete(x.unpulled, from.Rank())
		e.advance(state)
	}
	return r.End()
}

func (e *Engine) onPiece(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	state, piece := e.groups[r.Uint64()], r.Bytes(r.Len())
	if state == nil || state.firstFrom(from.Rank()) < 0 {
		return r.End()
	}
	if s := state.inbox[state.firstFrom(from.Rank())]; s.pulled {
		s.value = append(s.value, piece...)
		if len(s.value) > s.size {
			return wire.ErrMalformed
		}
		e.advance(state)
	}
	return r.End()
}
