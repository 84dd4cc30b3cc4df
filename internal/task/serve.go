package task

import (
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

const (
	// errorBytes is how much of a task's error is kept: enough for a stack.
	errorBytes = 8 << 10
	// unsentResultBytes is how much in results may wait to leave for one rank before
	// no more of its tasks are started.
	unsentResultBytes = 4 << 20
)

// notFound follows the error of a task that this rank does not have.
var notFound = []byte{1}

// onSpawn queues another rank's task, which keeps its credit or room until it leaves the
// queue. It may keep the message, unless that came in a frame.
func (e *Engine) onSpawn(from *link.Peer, kind wire.Kind, message []byte) error {
	p, r := e.partner(from.Rank()), wire.NewReader(message)
	var (
		info ledger.Info
		o    order
	)
	number, id, check := r.Uint64(), r.Uint64(), r.Uint32()
	o.priority, o.gpu, o.depth, o.family.Rank, o.family.Number = r.Int32(), r.Int32(), r.Int64(), r.Int32(), r.Uint64()
	e.core.ReadOrigin(&r, &info)
	o.argument = r.Bytes(r.Len())
	if r.End() != nil || o.depth < 0 || p.served[number] != nil {
		return wire.ErrMalformed
	}
	paid := payment{room: kind == wire.LargeSpawn}
	if !paid.room {
		paid.credit = o.cost()
	}
	if !from.Account(o.class()).Take(paid.credit) {
		return wire.ErrMalformed
	}
	e.core.CountReceived(from.Rank())

	var (
		err   *fault.Error
		after []byte
	)
	if o.definition, err = lookUp(id, check, e.node.Rank()); err != nil {
		after = notFound
	} else {
		err = e.core.LocalPairError(from.Rank(), from.Rank())
	}
	if err != nil {
		e.refund(p, o.class(), paid)
		e.core.Notify(from, wire.Result, append(wire.AppendError(e.node.Body().Uint64(number), err), after...))
		return nil
	}
	if kind == wire.Spawn {
		o.argument = slices.Clone(o.argument)
	}
	entry := e.core.Ledger.Open()
	entry.Info = info
	entry.Kind, entry.Requester, entry.Number = ledger.Task, int32(from.Rank()), number
	entry.Task, entry.Dst.Rank = o.definition.Name, int32(e.node.Rank())
	entry.Timeline = e.core.Ledger.Follow(&entry.Span, ledger.Server)
	t := e.newRun(entry)
	t.set(&o)
	t.requester, t.paid, p.served[number] = p, paid, t
	t.setActive(true)
	e.enqueue(t)
	return nil
}

// A payment is what another rank's task holds while it is queued: credit, or room.
type payment struct {
	credit int
	room   bool
}

func (e *Engine) refund(p *partner, class wire.Class, paid payment) {
	switch {
	case paid.room:
		e.endReservation(p)
	case paid.credit > 0:
		p.peer.Release(class, paid.credit)
	}
}

func (e *Engine) onStop(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	e.core.CountReceived(from.Rank())
	// The task's result may be on its way.
	if t := e.partner(from.Rank()).served[r.Uint64()]; t != nil && r.End() == nil {
		t.stop(ops.ErrCanceled)
	}
	return r.End()
}

// reply sends the result of a task that was served.
func (p *partner) reply(t *run, result []byte, err *fault.Error) {
	e, entry, number := t.engine, t.entry, t.entry.Number
	delete(p.served, number)
	p.confirm(e)
	e.core.CountSent(p.peer.Rank())
	t.setActive(false)
	entry.Outcome.Err = err
	b := wire.AppendLongError(e.node.Body().Uint64(number), err, errorBytes)
	if len(b)+len(result) <= wire.MaxBodyBytes {
		e.core.Ledger.Close(entry)
		p.peer.PostInBurst(wire.Result, append(b, result...), !e.queue.empty())
		return
	}
	var letter *link.Message
	p.resultBytes += len(b) + len(result)
	letter = p.peer.SendMessage(wire.LongResult, entry, b, result, func(err *fault.Error) {
		e.core.Ledger.Close(entry)
		if !letter.Arrived {
			p.peer.Post(wire.Result, wire.AppendError(e.node.Body().Uint64(number), err))
		}
		for p.resultBytes -= int(letter.Size); p.resultBytes < unsentResultBytes && !p.held.Empty(); {
			next := p.held.First()
			p.held.Remove(&next.inHeld)
			e.enqueue(next)
		}
		e.considerRequest(p)
	})
}
