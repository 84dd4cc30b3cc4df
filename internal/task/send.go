package task

import (
	"slices"

	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/fifo"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/link"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/wire"
)

// class keeps nested tasks apart from roots, which a rank may hold back: the roots
// that it has started may be waiting for them.
func (o *order) class() wire.Class {
	if o.depth == 0 {
		return wire.RootTask
	}
	return wire.NestedTask
}

// cost returns the credit that a task takes. That is at most half the window,
// because up to a quarter may stay with the peer for good.
func (o *order) cost(ranks int) int {
	return min(1+len(o.argument)/wire.TaskUnitBytes, int(o.class().Window(ranks)/2))
}

func (o *order) rank() fifo.Key { return fifo.Key{Major: int64(o.priority)} }

func (p *partner) unsentOf(class wire.Class) *fifo.Ranked[*spawn] {
	return &p.unsent[class-wire.RootTask]
}

// offer sends a task as soon as there is credit for it.
func (p *partner) offer(s *spawn) {
	s.Entry.Set(ledger.Ready, ledger.OnCredit, s.target)
	unsent := p.unsentOf(s.class())
	unsent.Push(s.rank(), &s.inUnsent, s)
	if p.sendQueued(s.class()); !unsent.Empty() {
		s.engine.core.Ledger.CreditStalls.Add(1)
	}
}

func (p *partner) sendQueued(class wire.Class) {
	for unsent, credit := p.unsentOf(class), p.peer.Account(class); !unsent.Empty(); {
		s := unsent.First()
		cost := s.cost(s.engine.node.Ranks())
		// The ruling that has barred the rank is about to recall the task.
		if credit.Available() < cost || s.engine.core.Barred(s.target, s.target) != nil {
			return
		}
		credit.Spend(cost)
		unsent.Remove(s.rank(), &s.inUnsent)
		p.send(s)
	}
}

func (p *partner) send(s *spawn) {
	info := &s.Entry.Info
	b := s.engine.node.Body().Uint64(info.Number).Uint64(s.definition.id).Uint32(s.definition.check)
	b = b.Int32(s.priority).Int32(s.gpu).Int64(s.depth).Int32(s.family.Rank).Uint64(s.family.Number)
	b = ops.AppendOrigin(b, info)
	p.sent[info.Number] = s
	if len(b)+len(s.argument) > wire.MaxBodyBytes {
		s.letter = p.peer.SendLetter(wire.LongSpawn, s.Entry, b, s.argument, func(err *fault.Error) { p.letterEnded(s, err) })
		return
	}
	s.Entry.Set(ledger.Started, ledger.OnPeer, s.target)
	s.SendAbroad(s.target)
	p.peer.PostInBurst(wire.Spawn, append(b, s.argument...), len(p.sent) > 1)
	s.argument = nil
}

func (p *partner) letterEnded(s *spawn, err *fault.Error) {
	// The task may be running if the link closed before its letter was acknowledged.
	arrived := s.letter.Arrived || s.letter.InDoubt
	if s.letter = nil; !arrived {
		p.peer.Account(s.class()).Refund(s.cost(s.engine.node.Ranks()))
		defer p.sendQueued(s.class())
		p.answer(s, err)
		return
	}
	s.argument = nil
	s.Entry.Set(ledger.Started, ledger.OnPeer, s.target)
	s.SendAbroad(s.target)
	switch {
	case s.answered:
		s.finish(s.err)
	case s.stopped != nil:
		p.postStop(s)
	}
}

// recall ends a task early, at once if it has not left.
func (p *partner) recall(s *spawn, err *fault.Error) {
	first := s.stopped == nil
	s.stopped = err
	switch class := s.class(); {
	case s.inUnsent.Listed():
		p.unsentOf(class).Remove(s.rank(), &s.inUnsent)
		s.finish(err)
		p.sendQueued(class)
	case s.letter != nil:
		// A frame could overtake the letter, so that waits for letterEnded.
		p.peer.Withdraw(&s.letter.Item, err)
	case first:
		p.postStop(s)
	}
}

func (p *partner) postStop(s *spawn) {
	s.engine.core.Notify(p.peer, wire.StopTask, s.engine.node.Body().Uint64(s.Entry.Number))
}

// answer ends a task that was sent, once the link has let go of its argument.
func (p *partner) answer(s *spawn, err *fault.Error) {
	delete(p.sent, s.Entry.Number)
	if s.answered, s.err = true, err; s.letter == nil {
		s.finish(err)
	}
}

// onResult may keep the message if it is ours.
func (e *Engine) onResult(from *link.Peer, message []byte, ours bool) error {
	p, r := e.partner(from.Rank()), wire.NewReader(message)
	number, err := r.Uint64(), fault.Read(&r)
	result, s := r.Bytes(r.Len()), p.sent[number]
	if r.End() != nil || s == nil {
		return wire.ErrMalformed
	}
	if err == nil {
		e.core.CountReceived(from.Rank())
		if !ours {
			result = slices.Clone(result)
		}
		s.deliver(result)
		p.answer(s, nil)
		return nil
	}
	if slices.Equal(result, notFound) {
		err = fault.New(err.Code, "rank %d spawned it as %s, but %v", e.node.Rank(), s.definition.Signature, err)
	}
	e.core.Corroborate(err, func() {
		if e.core.CountReceived(from.Rank()); p.sent[number] == s {
			p.answer(s, err)
		}
	})
	return nil
}
