package collective

import (
	"slices"

	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// maxCallBytes is more than any Call's Name has.
const maxCallBytes = 512

// A step is one message of a collective. Its first frame comes unasked. Its
// receiver pulls the rest once it is in that collective, so a rank that is late to
// one group keeps no credit from another.
//
// Steps need no output buffer, so a starved pool does not stop them.
type step struct {
	from    int
	patient bool
	role    role
	// The part's value has size bytes once it is whole.
	part
	size   int
	pulled bool
}

// post sends the step's first frame, and returns what did not fit.
func (s *step) post(node *progress.Node, rank int, group uint64) []byte {
	b := node.Body().Uint64(group).Bool(s.patient).Uint8(uint8(s.role))
	for _, w := range s.witnesses {
		b = b.Int32(w.rank).Text(w.call, maxCallBytes).Int32(w.blamed)
	}
	b = b.Int64(int64(len(s.value)))
	first := min(len(s.value), wire.MaxBodyBytes-len(b))
	node.Peer(rank).Post(wire.Step, append(b, s.value[:first]...))
	return s.value[first:]
}

func (x *exchange) send(rank int, r role) {
	s := step{patient: x.patient, role: r, part: x.part}
	if r == greeting || r == withheld {
		s.value = nil
	}
	if rest := s.post(x.engine.node, rank, x.group.id); len(rest) > 0 {
		if x.unpulled == nil {
			x.unpulled = map[int][]byte{}
		}
		x.unpulled[rank] = rest
	}
}

func (e *Engine) onStep(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	id, s := r.Uint64(), e.spareSteps.Get()
	s.from, s.patient, s.role, s.pulled = from.Rank(), r.Bool(), role(r.Uint8()), false
	for i := range s.witnesses {
		w := &s.witnesses[i]
		// A spare step has the name of an earlier call, which is often the same.
		rank, call := r.Int32(), r.Text()
		if w.rank, w.blamed = rank, r.Int32(); w.call != string(call) {
			w.call = string(call)
		}
	}
	s.size = int(r.Int64())
	s.value = append(s.value[:0], r.Bytes(r.Len())...)
	if r.End() != nil || s.size < len(s.value) || s.size/e.node.Ranks() > 2*MaxValueBytes {
		return wire.ErrMalformed
	}
	l := e.line(id)
	l.inbox = append(l.inbox, s)
	e.advance(l)
	return nil
}

func (l *line) firstFrom(rank int) int {
	return slices.IndexFunc(l.inbox, func(s *step) bool { return s.from == rank })
}

// take returns a rank's next step, or nil if it is not whole yet.
func (e *Engine) take(l *line, rank int) *step {
	at := l.firstFrom(rank)
	if at < 0 {
		return nil
	}
	s := l.inbox[at]
	if len(s.value) == s.size {
		l.inbox = slices.Delete(l.inbox, at, at+1)
		return s
	}
	if !s.pulled {
		s.pulled, s.value = true, slices.Grow(s.value, s.size-len(s.value))
		e.node.Peer(rank).Post(wire.Pull, e.node.Body().Uint64(l.id))
	}
	return nil
}

// onPull and onPiece find nothing to do if a verdict has broken the group.
func (e *Engine) onPull(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	if l := e.lines[r.Uint64()]; l != nil && l.calls.Len() > 0 {
		x := l.calls.At(0)
		for piece := range slices.Chunk(x.unpulled[from.Rank()], wire.MaxBodyBytes-8) {
			from.Post(wire.Piece, append(e.node.Body().Uint64(l.id), piece...))
		}
		delete(x.unpulled, from.Rank())
		e.advance(l)
	}
	return r.End()
}

func (e *Engine) onPiece(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	l, piece := e.lines[r.Uint64()], r.Bytes(r.Len())
	if l == nil || l.firstFrom(from.Rank()) < 0 {
		return r.End()
	}
	if s := l.inbox[l.firstFrom(from.Rank())]; s.pulled {
		if s.value = append(s.value, piece...); len(s.value) > s.size {
			return wire.ErrMalformed
		}
		e.advance(l)
	}
	return r.End()
}
