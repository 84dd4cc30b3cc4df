package message

import (
	"context"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
)

// An origin is what a submit finds out about its context before it takes the lock.
type origin struct {
	task     *ops.Caller
	span     ledger.Span
	timeline *ledger.Timeline
}

func (e *Engine) originOf(ctx context.Context, kind ledger.Kind) origin {
	return origin{task: e.core.CallerOf(ctx), span: ops.SpanOf(ctx), timeline: e.core.Ledger.Sample(ctx, kind, "")}
}

// An operation is what a send and a receive share.
//
// Its event may fire before it has left the matching, and the other way round. An operation whose precondition fails
// reports that at once, but keeps its place, so that later messages are matched as the program meant them to be. An
// operation that has a result early reports it only after its preconditions have fired, like any other.
type operation struct {
	ops.Op
	engine *Engine
	// open is set until the Op has finished, and started once its preconditions have fired.
	open, started bool
	// failure is set if the operation has failed and still has its place. It then keeps its ticket, which bounds the
	// number of such operations.
	failure *fault.Error
	ticket  ops.Ticket

	// path and result are set once the operation has left the matching.
	path       region.Path
	result     *fault.Error
	recordPath *region.Path
	// expected is set if the result is an error that Close is not to report.
	expected bool
}

// describe resets the operation, whose Op has just been opened, and fills in its ledger entry.
func (o *operation) describe(e *Engine, call *Call, from *origin, m ledger.Message) {
	o.engine, o.recordPath = e, call.Path
	o.open, o.started, o.expected = true, false, false
	o.Entry.Label = call.Label
	if call.Limit != 0 {
		m.Limit = call.Limit
		e.core.Ledger.NoteExpected(nil)
	}
	o.Entry.SetMessage(m)
	o.Entry.Trace(from.span, from.timeline)
}

// keepPlace prepares for an operation's event to fail while the operation stays in the matching.
func (o *operation) keepPlace(err *fault.Error) { o.failure, o.ticket = err, o.TakeTicket() }

// finish fires the event with the result.
func (o *operation) finish() {
	switch core := o.engine.core; {
	case o.expected:
		core.FinishObserved(&o.Op, o.result.In(o.Name()))
	case o.result != nil:
		core.Finish(&o.Op, o.result.In(o.Name()))
	default:
		o.Entry.Outcome.Path = o.path
		if o.recordPath != nil && !o.Abandoned() {
			*o.recordPath = o.path
		}
		core.Finish(&o.Op, nil)
	}
}

// clear returns any ticket that the operation has kept, and drops its references.
func (o *operation) clear() {
	o.engine.core.ReturnTicket(o.ticket)
	o.ticket, o.failure, o.result, o.recordPath = ops.Ticket{}, nil, nil, nil
}

// notAdmitted returns the failed event of an operation that has got no ticket.
func (e *Engine) notAdmitted(kind ledger.Kind, call *Call, from *origin, err *fault.Error) event.ID {
	e.core.Ledger.Refused(from.timeline, err)
	return e.core.Failed(err.In(callName(kind, call)))
}
