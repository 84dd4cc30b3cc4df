package task

import (
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// While a peer has yet to acknowledge maxUnsentResultBytes of long results, its tasks that took credit do not start.
const maxUnsentResultBytes = 4 << 20

// lookUpFailed follows the error in a result frame if this rank has not registered the task with that signature.
var lookUpFailed = []byte{1}

// A charge is what another rank's task holds while it is queued: either credit or room.
type charge struct {
	credit int
	room   bool
}

func (e *Engine) release(p *peerState, class wire.Class, c charge) {
	switch {
	case c.room:
		e.endReservation(p)
	case c.credit > 0:
		p.peer.Release(class, c.credit)
	}
}

// onSpawn queues another rank's task. It may keep the message, unless that is the body of a wire.Spawn frame.
func (e *Engine) onSpawn(from *link.Peer, kind wire.Kind, message []byte) error {
	p := e.peer(from.Rank())
	r := wire.NewReader(message)
	number, nameHash, signatureHash := r.Uint64(), r.Uint64(), r.Uint32()
	var s spec
	s.priority, s.gpu, s.depth, s.family.Rank, s.family.Number = r.Int32(), r.Int32(), r.Int64(), r.Int32(), r.Uint64()
	var info ledger.Info
	e.core.ReadOrigin(&r, &info)
	s.argument = r.Bytes(r.Len())
	if r.End() != nil || s.depth < 0 || p.served[number] != nil {
		return wire.ErrMalformed
	}
	charged := charge{room: kind == wire.LargeSpawn}
	if !charged.room {
		charged.credit = s.cost()
	}
	if !from.CreditOf(s.class()).Take(charged.credit) {
		return wire.ErrMalformed
	}
	e.core.CountReceived(from.Rank())

	definition, err := lookUp(nameHash, signatureHash, e.node.Rank())
	suffix := lookUpFailed
	if err == nil {
		err, suffix = e.core.RankError(from.Rank()), nil
	}
	if err != nil {
		e.release(p, s.class(), charged)
		e.core.Notify(from, wire.Result, append(wire.AppendError(e.node.Body().Uint64(number), err), suffix...))
		return nil
	}
	s.definition = definition
	if kind == wire.Spawn {
		s.argument = slices.Clone(s.argument)
	}
	entry := e.core.Ledger.Open()
	entry.Info = info
	entry.Kind, entry.Requester, entry.Number = ledger.Task, int32(from.Rank()), number
	entry.Task, entry.Dst.Rank = definition.Name, int32(e.node.Rank())
	entry.Timeline = e.core.Ledger.Follow(&entry.Span, ledger.Server)
	t := e.newRun(entry, &s)
	t.requester, t.charge = p, charged
	p.served[number] = t
	t.setServing(true)
	e.enqueue(t)
	return nil
}

func (e *Engine) onStop(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	e.core.CountReceived(from.Rank())
	t := e.peer(from.Rank()).served[r.Uint64()] // It is nil if the task's result is already on the way.
	if t != nil && r.End() == nil {
		t.stop(ops.ErrCanceled)
	}
	return r.End()
}

// reply sends the outcome of another rank's task to that rank.
func (e *Engine) reply(t *run) {
	p, entry, number := t.requester, t.entry, t.entry.Number
	delete(p.served, number)
	e.confirmIfDone(p)
	e.core.CountSent(p.peer.Rank())
	t.setServing(false)
	entry.Outcome.Err = t.err
	b := wire.AppendLongError(e.node.Body().Uint64(number), t.err, maxErrorBytes)
	if len(b)+len(t.result) <= wire.MaxBodyBytes {
		e.core.Ledger.Close(entry)
		p.peer.PostInBurst(wire.Result, append(b, t.result...), !e.queue.empty())
		return
	}
	var message *link.Message
	p.resultBytes += len(b) + len(t.result)
	message = p.peer.SendMessage(wire.LongResult, entry, b, t.result, func(err *fault.Error) {
		e.core.Ledger.Close(entry)
		if !message.Arrived {
			p.peer.Post(wire.Result, wire.AppendError(e.node.Body().Uint64(number), err))
		}
		p.resultBytes -= int(message.Size)
		for p.resultBytes < maxUnsentResultBytes && !p.held.Empty() {
			next := p.held.First()
			p.held.Remove(&next.inHeld)
			e.enqueue(next)
		}
		e.queueRequest(p)
	})
}
