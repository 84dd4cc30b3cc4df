package ops

import "github.com/sluice/sluice/internal/base/fault"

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

// SetActive says whether a started operation is under way, so that Drain waits for it. One that only waits for a
// partner is not, and a function of OnNothingLeft must fail it.
func (op *Op) SetActive(active bool) { op.setActive(active) }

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
