package message

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
)

// maxUncounted is how many receives take no place under -ll:inflight. Programs post receives ahead of the sends that
// cause their messages, so a receive that blocked its submitter could deadlock them. Further receives count like any
// operation, which bounds the memory of a loop that never waits.
const maxUncounted = 1 << 18

type receiveState uint8

const (
	posted   receiveState = iota
	matched               // It waits for its own preconditions, or for those of the send.
	fetching              // The DMA engine is copying the data.
	pulling               // The sender has been asked for a long value.
	decoding              // A job is decoding that value.
	received              // It has a result.
)

// A receive implements ops.Body and ops.Stopper.
type receive struct {
	operation
	pattern pattern
	// number is that of its event, and so gives the order of the calls.
	number               uint64
	state                receiveState
	listening, uncounted bool

	// The destination is either dst or decode.
	room   content
	dst    region.Region
	decode func([]byte) error

	// message is set from the match until the answer. status describes it, if wasMatched is set.
	message      *arrival
	wasMatched   bool
	status       Status
	recordStatus *Status
	fetch        *fetch

	inPosted    place[*receive]
	inAllPosted fifo.Link[*receive]
}

// Receive submits a receive into a region.
func (e *Engine) Receive(ctx context.Context, call *Call, dst *region.Region, after []event.ID) event.ID {
	if err := e.checkRegion(dst); err != nil {
		return e.Refuse(ledger.Receive, call, err)
	}
	return e.submitReceive(ctx, call, contentOf(dst), dst, nil, after)
}

// ReceiveValue submits a receive of a value. decode must not block, and must not keep its argument.
func (e *Engine) ReceiveValue(ctx context.Context, call *Call, valueType string, decode func([]byte) error, after []event.ID) event.ID {
	return e.submitReceive(ctx, call, content{valueType: valueType}, &region.Region{}, decode, after)
}

func (e *Engine) submitReceive(ctx context.Context, call *Call, room content, dst *region.Region, decode func([]byte) error, after []event.ID) event.ID {
	if err := e.checkCall(ledger.Receive, call); err != nil {
		return e.Refuse(ledger.Receive, call, err)
	}
	from := e.originOf(ctx, ledger.Receive)
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	uncounted := e.uncounted < e.maxUncounted
	ticket, err := e.admitReceive(ctx, from.task, uncounted)
	wanted := pattern{call.Peer, call.Tag}
	m := e.unmatched.first(wanted)
	if err == nil && m == nil {
		err = e.sourceError(call.Peer)
	}
	if err != nil {
		e.core.ReturnTicket(ticket)
		return e.notAdmitted(ledger.Receive, call, &from, err)
	}
	r := e.spareReceives.Get()
	id := e.core.Open(&r.Op, r, ledger.Receive, ticket)
	r.describe(e, call, &from, ledger.Message{From: call.Peer, To: e.rank, Tag: call.Tag, Bytes: room.bytes, Site: call.Site})
	r.pattern, r.number, r.state = wanted, id.Number, posted
	r.listening, r.uncounted = call.Listening || wanted.hasWildcard(), uncounted
	r.room, r.dst, r.decode = room, *dst, decode
	r.wasMatched, r.recordStatus = false, call.Status
	if uncounted {
		e.uncounted++
	}
	r.StartAnyway()
	e.core.Launch(&r.Op, after)
	if m != nil {
		m.unlist()
		r.take(m)
	} else {
		r.post()
	}
	return id
}

func (e *Engine) admitReceive(ctx context.Context, task *ops.Caller, uncounted bool) (ops.Ticket, *fault.Error) {
	if uncounted {
		return e.core.AdmitUncounted(ctx)
	}
	return e.core.AdmitFor(ctx, task, e.rank, e.rank, 0)
}

func (r *receive) post() {
	e := r.engine
	e.posted.push(r.pattern, &r.inPosted, r)
	e.allPosted.Push(&r.inAllPosted, r)
	if r.pattern.hasWildcard() {
		e.wildcards++
	}
	e.askForOffers(r.pattern)
}

func (r *receive) unpost() {
	e := r.engine
	e.posted.remove(&r.inPosted)
	e.allPosted.Remove(&r.inAllPosted)
	if r.pattern.hasWildcard() {
		e.wildcards--
	}
}

// oldestPosted returns the oldest posted receive that matches a message, or nil.
func (e *Engine) oldestPosted(source, tag int) *receive {
	patterns := patternsOf(source, tag)
	oldest := e.posted.first(patterns[0])
	if e.wildcards == 0 {
		return oldest
	}
	for _, p := range patterns[1:] {
		if r := e.posted.first(p); r != nil && (oldest == nil || r.number < oldest.number) {
			oldest = r
		}
	}
	return oldest
}

// take matches the receive with a message.
func (r *receive) take(m *arrival) {
	r.state, r.message, m.receive = matched, m, r
	r.wasMatched, r.status = true, Status{Source: m.peer.rank, Tag: m.tag, Length: int(m.length()), Bytes: m.bytes}
	if r.open {
		r.Entry.SetMatch(snapshot.Ref{Rank: m.peer.rank, Number: m.id})
	}
	switch misfit := checkFit(m, r); {
	case m.failure != nil:
		r.end(region.PathNone, m.failure.In(m.peer.sendName(m.id)), m.failure)
	case r.failure != nil:
		r.fail(r.failure)
	case misfit != nil:
		r.end(region.PathNone, misfit, misfit)
	default:
		r.advance()
	}
}

// sendName names one of the peer's sends in the error of its receive.
func (p *peer) sendName(id uint64) string {
	return fmt.Sprintf("the matching send %d:%d failed", p.rank, id)
}

// forSender returns the error of the send whose receive has failed with err.
func (r *receive) forSender(err *fault.Error) *fault.Error {
	if err == nil {
		return nil
	}
	return err.In(fmt.Sprintf("the matching receive %d:%d failed", r.engine.rank, r.number))
}

// Start implements ops.Body.
func (r *receive) Start() {
	r.started = true
	r.SetActive(false)
	if err := r.PreconditionError(); err != nil {
		r.keepPlace(err)
		if r.state == matched {
			r.state = received
			r.answer(region.PathNone, r.forSender(err))
		}
		r.engine.core.FailWithPreconditions(&r.Op)
		return
	}
	r.advance()
}

// advance takes the next step of a receive, once its preconditions have fired.
func (r *receive) advance() {
	switch {
	case !r.started:
	case r.state == received:
		r.settle()
	case r.state == posted && r.listening:
		r.Entry.Set(ledger.Ready, ledger.OnRequest, ledger.NoPeer)
	case r.state == posted:
		// The entry names no peer, because the watchdog would ping that peer for as long as the receive waits. It finds
		// a lost rank anyway, and the sender finds a stalled link.
		r.Entry.Set(ledger.Ready, ledger.OnSender, ledger.NoPeer)
	case !r.message.ready:
		r.Entry.Set(ledger.Started, ledger.OnOwner, r.message.peer.awaitedRank())
	default:
		r.transfer()
	}
}

// Stop implements ops.Stopper.
func (r *receive) Stop(err *fault.Error) { r.stop(err, r.forSender(err)) }

// stop ends the receive with err, and any send that it is matched with with senderErr, unless the data arrives first.
func (r *receive) stop(err, senderErr *fault.Error) {
	switch r.state {
	case posted:
		r.unpost()
		r.end(region.PathNone, err, nil)
	case matched, pulling:
		r.end(region.PathNone, err, senderErr)
	case fetching:
		r.fetch.stop(err, senderErr)
	case decoding, received:
	}
}

// GiveUp implements ops.Stopper.
func (r *receive) GiveUp(err *fault.Error) {
	if r.state == fetching {
		r.Op.GiveUp(err)
	}
}

// fail ends a matched receive, and its send, with an error that arose at this end.
func (r *receive) fail(err *fault.Error) { r.end(region.PathNone, err, r.forSender(err)) }

// end gives the receive its result, and the send too if there is one.
func (r *receive) end(path region.Path, err, senderErr *fault.Error) {
	r.state, r.path, r.result = received, path, err
	r.answer(path, senderErr)
	r.settle()
}

func (r *receive) answer(path region.Path, err *fault.Error) {
	if m := r.message; m != nil {
		r.message = nil
		if r.open {
			r.Entry.ClearMatch()
		}
		m.answer(path, err)
	}
}

// settle fires the event of a receive that has a result, if it can, and frees the receive once both have happened.
func (r *receive) settle() {
	switch e := r.engine; {
	case r.state != received:
	case !r.open:
		if r.uncounted {
			e.uncounted--
		}
		r.decode, r.recordStatus = nil, nil
		r.clear()
		e.spareReceives.Put(r)
	case r.started:
		if r.wasMatched && r.recordStatus != nil && !r.Abandoned() {
			*r.recordStatus = r.status
		}
		r.finish()
	}
}

// Recycle implements ops.Body.
func (r *receive) Recycle() {
	r.open = false
	if !r.started && r.state != received { // It was canceled, or was in a deadlock, while it waited for its preconditions.
		r.Stop(r.Entry.Outcome.Err)
		return
	}
	r.settle()
}
