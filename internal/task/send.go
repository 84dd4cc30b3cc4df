package task

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// class keeps nested tasks apart from roots, which a rank may hold back: the roots
// that it has started may be waiting for them.
func (o *order) class() wire.Class {
	if o.depth == 0 {
		return wire.RootTask
	}
	return wire.NestedTask
}

// cost returns the credit that a task takes, unless it is large.
func (o *order) cost() int { return 1 + len(o.argument)/wire.TaskUnitBytes }

// large reports whether a task needs room (room.go) in place of credit. Credit pays for at most
// half the window, because up to a quarter may stay with the peer for good.
func (o *order) large(ranks int) bool { return o.cost() > int(o.class().Window(ranks)/2) }

func (o *order) rank() fifo.Key { return fifo.Key{Major: int64(o.priority)} }

func (p *partner) unsentOf(class wire.Class) *fifo.Ranked[*spawn] {
	return &p.unsent[class-wire.RootTask]
}

// offer sends a task as soon as there is credit or room for it.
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
		switch {
		case s.engine.core.LocalPairError(s.target, s.target) != nil:
			return // The ruling that has barred the rank is about to recall the task.
		case s.large(s.engine.node.Ranks()):
			p.askForRoom(s)
			return
		case credit.Available() < s.cost():
			return
		}
		credit.Spend(s.cost())
		p.send(s, wire.LongSpawn)
	}
}

// askForRoom does nothing while an earlier question is open, whose answer looks at the queues again.
func (p *partner) askForRoom(s *spawn) {
	if !p.askedForRoom {
		p.askedForRoom, p.wantsRoom = true, s
		p.peer.Post(wire.AskRoom, s.engine.node.Body().Int64(int64(len(s.argument))).Int32(s.priority))
	}
}

func (e *Engine) onRoom(from *link.Peer, body []byte) error {
	p := e.partner(from.Rank())
	if !p.askedForRoom || len(body) > 0 {
		return wire.ErrMalformed
	}
	s, turns := p.wantsRoom, [...]wire.Class{wire.NestedTask, wire.RootTask}
	p.askedForRoom, p.wantsRoom = false, nil
	if s == nil || e.core.LocalPairError(s.target, s.target) != nil {
		from.Post(wire.ReturnRoom, nil)
	} else {
		if s.class() == turns[0] {
			slices.Reverse(turns[:])
		}
		p.send(s, wire.LargeSpawn)
	}
	for _, class := range turns {
		p.sendQueued(class)
	}
	return nil
}

// send takes a task from its queue. It goes as a letter of the given kind, unless credit has
// paid for it and it fits a frame.
func (p *partner) send(s *spawn, kind wire.Kind) {
	p.unsentOf(s.class()).Remove(s.rank(), &s.inUnsent)
	info := &s.Entry.Info
	b := s.engine.node.Body().Uint64(info.Number).Uint64(s.definition.id).Uint32(s.definition.check)
	b = b.Int32(s.priority).Int32(s.gpu).Int64(s.depth).Int32(s.family.Rank).Uint64(s.family.Number)
	b = ops.AppendOrigin(b, info)
	p.sent[info.Number] = s
	if kind == wire.LargeSpawn || len(b)+len(s.argument) > wire.MaxBodyBytes {
		s.letter = p.peer.SendMessage(kind, s.Entry, b, s.argument, func(err *fault.Error) { p.letterEnded(s, err) })
		return
	}
	s.Entry.Set(ledger.Started, ledger.OnPeer, s.target)
	s.HandOver(s.target)
	p.peer.PostInBurst(wire.Spawn, append(b, s.argument...), len(p.sent) > 1)
	s.argument = nil
}

func (p *partner) letterEnded(s *spawn, err *fault.Error) {
	// The task may be running if the link closed before its letter was acknowledged.
	rejected := s.letter.Rejected
	taken := !rejected && (s.letter.Arrived || s.letter.InDoubt)
	s.letter = nil
	if !taken {
		p.takeBack(s, rejected, err)
		return
	}
	s.argument = nil
	s.Entry.Set(ledger.Started, ledger.OnPeer, s.target)
	s.HandOver(s.target)
	switch {
	case s.answered:
		s.finish(s.err)
	case s.stopped != nil:
		p.postStop(s)
	}
}

// takeBack deals with a task whose letter the peer has not taken. One that was rejected
// had lost its room, and asks for room again.
func (p *partner) takeBack(s *spawn, rejected bool, err *fault.Error) {
	defer p.sendQueued(s.class())
	if s.large(s.engine.node.Ranks()) {
		p.peer.Post(wire.ReturnRoom, nil)
	} else {
		p.peer.Account(s.class()).Refund(s.cost())
	}
	if rejected && s.stopped == nil {
		delete(p.sent, s.Entry.Number)
		p.offer(s)
		return
	}
	p.answer(s, cmp.Or(s.stopped, err))
}

// recall ends a task early, at once if it has not left.
func (p *partner) recall(s *spawn, err *fault.Error) {
	first := s.stopped == nil
	s.stopped = err
	switch class := s.class(); {
	case s.inUnsent.Listed():
		if p.wantsRoom == s {
			p.wantsRoom = nil
		}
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
	number, err := r.Uint64(), wire.ReadError(&r)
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
	e.core.AfterLocalVerdict(err, func() {
		if e.core.CountReceived(from.Rank()); p.sent[number] == s {
			p.answer(s, err)
		}
	})
	return nil
}
