package ops

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
)

// These methods are for operations that are matched with another, as a send is with a receive. Such an operation must
// tell its partner if a precondition fails, and may wait for a partner that never comes.

// StartAnyway makes the Body's Start run even after a precondition has failed. Call it before Launch.
func (op *Op) StartAnyway() { op.startsAnyway = true }

// PreconditionError returns, during Start, the error of the first precondition that has failed, or nil.
func (op *Op) PreconditionError() *fault.Error {
	if op.failure == nil {
		return nil
	}
	return op.failure.Err
}

// FailWithPreconditions ends op with the failure of its preconditions.
func (c *Core) FailWithPreconditions(op *Op) { c.finish(op, op.failure) }

// TakeTicket takes the ticket from an operation that is about to finish, for state that outlives it. Pass the ticket to
// ReturnTicket later.
func (op *Op) TakeTicket() Ticket {
	ticket := op.ticket
	op.ticket = Ticket{}
	return ticket
}

// FinishObserved is like Finish, for an error that is expected, and that Close does not report.
func (c *Core) FinishObserved(op *Op, err *fault.Error) {
	failure := newFailure(err)
	failure.Observed = true
	c.finish(op, failure)
}

// LaunchAlways is Launch for an operation that other ranks count on. Its Body must be a Stopper. It starts even after a
// precondition has failed, and Cancel calls Stop even before it has started.
func (c *Core) LaunchAlways(op *Op, after []event.ID) {
	op.startsAnyway, op.startsIfCanceled = true, true
	c.Launch(op, after)
}

// SkipPreconditions makes an operation stop waiting for the preconditions that have not fired.
func (c *Core) SkipPreconditions(op *Op) {
	if op.awaited == 0 {
		return
	}
	op.awaited++
	skipped := c.unwatchPreconditions(op)
	op.awaited -= skipped
	op.Fired(nil)
}

// FinishOrInherit is like Finish. But if a precondition has failed, op fails in the same way.
func (c *Core) FinishOrInherit(op *Op, err *fault.Error) {
	if op.failure != nil {
		c.finish(op, op.failure)
	} else {
		c.Finish(op, err)
	}
}
