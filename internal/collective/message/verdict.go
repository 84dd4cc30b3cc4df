package message

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
)

// sourceError returns why no more messages can come from a source, or nil. A receive from any source lasts as long as
// some other rank can send.
func (e *Engine) sourceError(source int) *fault.Error {
	if source != AnySource {
		return e.core.RankError(source)
	}
	err := e.core.RankError(e.rank)
	for rank := range e.peers {
		if rank != e.rank {
			err = e.core.RankError(rank)
			if err == nil {
				break
			}
		}
	}
	return err
}

// onVerdict fails the messages to and from the ranks that a verdict has cut off. Ending one operation may start and end
// others, so the loops skip what has ended. Nothing is reused meanwhile, since that takes a submit or a frame.
func (e *Engine) onVerdict(v *ops.Verdict) {
	for _, r := range e.allPosted.Values() {
		if r.inAllPosted.Listed() && e.sourceError(r.pattern.rank) != nil {
			r.stop(v.Err, nil)
		}
	}
	arrivals := slices.SortedFunc(maps.Values(e.arrivals), func(a, b *arrival) int {
		return cmp.Or(a.peer.rank-b.peer.rank, cmp.Compare(a.id, b.id))
	})
	for _, m := range arrivals {
		if m.peer != nil && v.Affects(e.rank, m.peer.rank) {
			m.failByVerdict(v.Err)
		}
	}
	for _, p := range e.declining.Values() {
		if v.Affects(e.rank, p.rank) {
			e.declining.Remove(&p.inDeclining)
		}
	}
	for _, s := range e.sendsInOrder() {
		if s.state != ended && !s.inUnconfirmed.Listed() && v.Affects(e.rank, s.peer.rank) {
			s.failByVerdict(v.Err)
		}
	}
	for _, s := range e.draining.Values() {
		if s.inDraining.Listed() && v.Affects(e.rank, s.peer.rank) {
			s.abandon(v.Err)
		}
	}
}

func (e *Engine) sendsInOrder() []*send {
	return slices.SortedFunc(maps.Values(e.sends), func(a, b *send) int { return cmp.Compare(a.id, b.id) })
}

func (m *arrival) failByVerdict(err *fault.Error) {
	r := m.receive
	if r == nil {
		m.answer(region.PathNone, err)
		return
	}
	r.stop(err, err)
	if r.state == fetching {
		r.GiveUp(err)
		r.engine.core.Disown(&r.Op)
	}
}

// failByVerdict fails the send's event now, if it has started. If its data may still be read, the send lasts until the
// receiver answers or confirms that it has stopped, and the error offers an event for that.
func (s *send) failByVerdict(err *fault.Error) {
	e := s.engine
	s.withdraw(err)
	switch {
	case s.state == ended:
		return
	case s.exposed && !s.isSeparated():
		e.unconfirmed.Push(&s.inUnconfirmed, s)
	default:
		s.end(region.PathNone, err)
	}
	s.abandon(err)
}

// abandon fails the event of a send that has started and may never finish.
func (s *send) abandon(err *fault.Error) {
	if s.open && s.started {
		s.Op.GiveUp(err)
		s.engine.core.Disown(&s.Op)
	}
}

// isSeparated reports whether a verdict has closed the link, and nothing reads the source for the receiver any more.
func (s *send) isSeparated() bool {
	e, p := s.engine, s.peer
	switch {
	case p.link == nil || !p.link.Dropped():
		return false
	case s.inline:
		// The receiver has the data, and at most asks this rank to copy it again.
		return e.core.Confirmed(e.rank, p.rank, ledger.CopiesEnded)
	}
	return e.copies.Separated(p.rank)
}

// endConfirmed ends the failed sends whose sources have become safe.
func (e *Engine) endConfirmed() {
	for _, s := range e.unconfirmed.Values() {
		if s.inUnconfirmed.Listed() && s.isSeparated() {
			s.end(region.PathNone, s.withdrawal)
		}
	}
}
