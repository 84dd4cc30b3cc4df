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

// class returns the class of credit that a task takes. Nested tasks have their own, because a rank may leave root
// tasks queued while the root tasks that it has started wait for nested ones.
func (s *spec) class() wire.Class {
	if s.depth == 0 {
		return wire.RootTask
	}
	return wire.NestedTask
}

// cost returns the credit that a task takes, unless it is large.
func (s *spec) cost() int { return 1 + len(s.argument)/wire.TaskUnitBytes }

// large reports whether a task needs room (room.go) instead of credit. One task may take at most half of its class's
// credit, because the peer may put off returning up to a quarter indefinitely.
func (s *spec) large(ranks int) bool { return s.cost() > int(s.class().Window(ranks)/2) }

func (p *peerState) unsentOf(class wire.Class) *fifo.Ranked[*spawn] {
	return &p.unsent[class-wire.RootTask]
}

// queueSpawn sends a task as soon as there is credit or room for it.
func (p *peerState) queueSpawn(s *spawn) {
	s.Entry.Set(ledger.Ready, ledger.OnCredit, s.target)
	unsent := p.unsentOf(s.class())
	unsent.Push(s.priorityKey(), &s.inUnsent, s)
	p.sendQueued(s.class())
	if !unsent.Empty() {
		s.engine.core.Ledger.CreditStalls.Add(1)
	}
}

// sendQueued sends a class's tasks in order, until one has to wait.
func (p *peerState) sendQueued(class wire.Class) {
	for unsent, credit := p.unsentOf(class), p.peer.CreditOf(class); !unsent.Empty(); {
		s := unsent.First()
		switch {
		case s.engine.core.RankError(s.target) != nil:
			return // A verdict is being applied, and is about to stop the task.
		case s.large(s.engine.node.Ranks()):
			// Only one request may be open. onRoom calls sendQueued again.
			if !p.askedForRoom {
				p.askedForRoom, p.wantsRoom = true, s
				p.peer.Post(wire.AskRoom, s.engine.node.Body().Int64(int64(len(s.argument))).Int32(s.priority))
			}
			return
		case credit.Available() < s.cost():
			return
		}
		credit.Spend(s.cost())
		p.send(s, wire.LongSpawn)
	}
}

func (e *Engine) onRoom(from *link.Peer, body []byte) error {
	p := e.peer(from.Rank())
	if !p.askedForRoom || len(body) > 0 {
		return wire.ErrMalformed
	}
	s := p.wantsRoom
	classes := [...]wire.Class{wire.NestedTask, wire.RootTask}
	p.askedForRoom, p.wantsRoom = false, nil
	if s == nil || e.core.RankError(s.target) != nil {
		from.Post(wire.ReturnRoom, nil)
	} else {
		if s.class() == classes[0] {
			slices.Reverse(classes[:]) // The classes take turns at asking for room.
		}
		p.send(s, wire.LargeSpawn)
	}
	for _, class := range classes {
		p.sendQueued(class)
	}
	return nil
}

// send takes a task from its queue, and sends it as a message of the given kind. A task that has taken credit and
// fits in a frame goes as a wire.Spawn frame instead.
func (p *peerState) send(s *spawn, kind wire.Kind) {
	p.unsentOf(s.class()).Remove(s.priorityKey(), &s.inUnsent)
	info := &s.Entry.Info
	b := s.engine.node.Body().Uint64(info.Number).Uint64(s.definition.nameHash).Uint32(s.definition.signatureHash)
	b = b.Int32(s.priority).Int32(s.gpu).Int64(s.depth).Int32(s.family.Rank).Uint64(s.family.Number)
	b = ops.AppendOrigin(b, info)
	p.sent[info.Number] = s
	if kind == wire.LargeSpawn || len(b)+len(s.argument) > wire.MaxBodyBytes {
		s.message = p.peer.SendMessage(kind, s.Entry, b, s.argument, func(err *fault.Error) { p.onMessageEnded(s, err) })
		return
	}
	s.Entry.Set(ledger.Started, ledger.OnPeer, s.target)
	s.HandOver(s.target)
	p.peer.PostInBurst(wire.Spawn, append(b, s.argument...), len(p.sent) > 1)
	s.argument = nil
}

// onMessageEnded is called when the link has finished with the message that carries a task.
func (p *peerState) onMessageEnded(s *spawn, err *fault.Error) {
	// The task may be running if the link closed before the message was acknowledged.
	rejected := s.message.Rejected
	delivered := !rejected && (s.message.Arrived || s.message.InDoubt)
	s.message = nil
	if !delivered {
		p.onUndelivered(s, rejected, err)
		return
	}
	s.argument = nil
	s.Entry.Set(ledger.Started, ledger.OnPeer, s.target)
	s.HandOver(s.target)
	switch {
	case s.completed:
		s.finish(s.err)
	case s.stopErr != nil:
		p.sendStop(s)
	}
}

// onUndelivered gives back the credit or room of a task that the peer has not received. The peer rejects a task only
// when it has revoked the room, so a rejected task asks for room again.
func (p *peerState) onUndelivered(s *spawn, rejected bool, err *fault.Error) {
	defer p.sendQueued(s.class())
	if s.large(s.engine.node.Ranks()) {
		p.peer.Post(wire.ReturnRoom, nil)
	} else {
		p.peer.CreditOf(s.class()).Refund(s.cost())
	}
	if rejected && s.stopErr == nil {
		delete(p.sent, s.Entry.Number)
		p.queueSpawn(s)
		return
	}
	p.complete(s, cmp.Or(s.stopErr, err))
}

// stop ends a task that is unsent. If the task has been sent, it asks the peer to stop it.
func (p *peerState) stop(s *spawn, err *fault.Error) {
	first := s.stopErr == nil
	s.stopErr = err
	switch class := s.class(); {
	case s.inUnsent.Listed():
		if p.wantsRoom == s {
			p.wantsRoom = nil
		}
		p.unsentOf(class).Remove(s.priorityKey(), &s.inUnsent)
		s.finish(err)
		p.sendQueued(class)
	case s.message != nil:
		// A StopTask frame could overtake the message, so onMessageEnded sends the frame later.
		p.peer.Withdraw(&s.message.Item, err)
	case first:
		p.sendStop(s)
	}
}

func (p *peerState) sendStop(s *spawn) {
	s.engine.core.Notify(p.peer, wire.StopTask, s.engine.node.Body().Uint64(s.Entry.Number))
}

// complete records the outcome of a task that was sent. The task finishes once the link has released its argument.
func (p *peerState) complete(s *spawn, err *fault.Error) {
	delete(p.sent, s.Entry.Number)
	s.completed, s.err = true, err
	if s.message == nil {
		s.finish(err)
	}
}

func (e *Engine) onResult(from *link.Peer, message []byte, mayKeepMessage bool) error {
	p := e.peer(from.Rank())
	r := wire.NewReader(message)
	number, err, result := r.Uint64(), wire.ReadError(&r), r.Bytes(r.Len())
	s := p.sent[number]
	if r.End() != nil || s == nil {
		return wire.ErrMalformed
	}
	if err == nil {
		e.core.CountReceived(from.Rank())
		if !mayKeepMessage {
			result = slices.Clone(result)
		}
		s.deliver(result)
		p.complete(s, nil)
		return nil
	}
	if slices.Equal(result, lookUpFailed) {
		err = fault.New(err.Code, "rank %d spawned it as %s, but %v", e.node.Rank(), s.definition.Signature, err)
	}
	e.core.AfterLocalVerdict(err, func() {
		e.core.CountReceived(from.Rank())
		if p.sent[number] == s {
			p.complete(s, err)
		}
	})
	return nil
}
