package ops

import (
	"context"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
)

// Admission has one rule. A submit that finds no room under -ll:inflight (allowance.go)
// waits until there is some, or until its submitter has no unfinished operation; it then
// goes beyond the limit (overflow.go). A submitter is a task, or all the rest of a rank's
// application.
//
// At worst, then, a submit is a wait for the submitter's own earlier operations, whatever
// the others hold. A program therefore finishes under any limit if it would with each
// submitter waiting for each operation before it submits the next, or returns. Any other
// program may block for good, which only the watchdog can prove: see refuse.go.

// An applicantQueue holds the submits that wait for room between one pair of ranks.
type applicantQueue struct {
	pair
	fifo.List[*wait]
}

// TasksWaiting returns how many tasks wait at the limit.
func (c *Core) TasksWaiting() int { return c.tasksWaiting }

// SubmitError returns why the application cannot submit an operation between two
// ranks, or nil. It needs no lock.
func (c *Core) SubmitError(a, b int) *fault.Error {
	if c.closing.Load() {
		return ErrClosed
	}
	return c.LocalPairError(a, b)
}

// refusal lets tasks submit during Close, which waits for them.
func (c *Core) refusal(submitter *Caller, p pair) *fault.Error {
	switch {
	case submitter == &c.application:
		return c.SubmitError(int(p.a), int(p.b))
	case c.runaways.has(submitter.Family):
		return c.runawayError(submitter.Family)
	}
	return c.LocalPairError(int(p.a), int(p.b))
}

func (c *Core) checkSubmit(ctx context.Context, submitter *Caller, p pair) *fault.Error {
	if err := c.refusal(submitter, p); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return fault.New(fault.Refused, "not submitted: %w", err)
	}
	return nil
}

// Admit returns a ticket for an operation between two ranks, either of which may
// be this one, that holds some bytes of memory. At the limit it waits, and releases
// the lock meanwhile. The caller must pass the Ticket to Open or GiveBack.
func (c *Core) Admit(ctx context.Context, a, b, bytes int) (Ticket, *fault.Error) {
	return c.AdmitFor(ctx, c.CallerOf(ctx), a, b, bytes)
}

// AdmitFor is Admit for one who has called CallerOf already, before taking the lock.
func (c *Core) AdmitFor(ctx context.Context, task *Caller, a, b, bytes int) (Ticket, *fault.Error) {
	t := Ticket{places: int32(min(1+bytes/PlaceBytes, math.MaxInt32)), pair: pair{int32(a), int32(b)}, holder: c.submitter(task)}
	if err := c.checkSubmit(ctx, t.holder, t.pair); err != nil {
		return Ticket{}, err
	}
	if c.allowance.take(&t) {
		c.issue(t.holder)
		return t, nil
	}
	return c.admitAtLimit(ctx, t)
}

// AdmitUncounted is Admit for a local operation that takes no place, so the caller must
// bound their number in some other way.
func (c *Core) AdmitUncounted(ctx context.Context) (Ticket, *fault.Error) {
	self := int32(c.Node.Rank())
	if err := c.checkSubmit(ctx, c.submitter(c.CallerOf(ctx)), pair{self, self}); err != nil {
		return Ticket{}, err
	}
	return c.UncountedTicket(), nil
}

// UncountedTicket is AdmitGratis for an operation that is never refused.
func (c *Core) UncountedTicket() Ticket {
	c.open++
	return Ticket{fund: gratis}
}

// ReturnTicket is for a ticket that is not needed after all.
func (c *Core) ReturnTicket(t Ticket) { c.release(&t) }

// issue counts a ticket that has its places.
func (c *Core) issue(holder *Caller) {
	c.open++
	holder.unfinished++
	if !holder.applicants.Empty() {
		c.overflow.review(holder)
	}
}

func (c *Core) admitAtLimit(ctx context.Context, t Ticket) (Ticket, *fault.Error) {
	submitter := t.holder
	switch idle := submitter.unfinished == 0; {
	case idle && c.overflow.tooDeep(submitter):
		c.runaways.add(submitter.Family)
		c.refuseInadmissible()
		return Ticket{}, c.runawayError(submitter.Family)
	case idle && c.overflow.admitsAtOnce(submitter):
		c.overflow.take(&t)
		c.issue(submitter)
		return t, nil
	case c.refusesAtOnce(submitter):
		return Ticket{}, submitter.refused.err
	}
	w := c.newWait(ctx)
	defer c.spareWaits.Put(w)
	w.ticket, w.refusal, w.retry = t, nil, c.wasJustRefused(submitter)
	c.enlist(w)
	if !w.block(ctx, ledger.OnAdmission, event.ID{}, func() { c.dismiss(w) }) {
		return Ticket{}, fault.New(fault.Refused, "not submitted: %w while waiting at the limit of -ll:inflight %d operations",
			ctx.Err(), c.allowance.limit)
	}
	// A verdict may have come since the ticket was granted; Start sees to that.
	return w.ticket, w.refusal
}

func (c *Core) enlist(w *wait) {
	at := slices.IndexFunc(c.applicants, func(q *applicantQueue) bool { return q.pair == w.ticket.pair })
	if at < 0 {
		at, c.applicants = len(c.applicants), append(c.applicants, c.spareQueues.Get())
		c.applicants[at].pair = w.ticket.pair
	}
	w.queue = c.applicants[at]
	w.queue.Push(&w.inQueue, w)
	w.ticket.holder.applicants.Push(&w.inSubmitter, w)
	c.overflow.review(w.ticket.holder)
	if w.caller != nil {
		c.tasksWaiting++
	}
	c.startPacing()
}

func (c *Core) dismiss(w *wait) {
	w.queue.Remove(&w.inQueue)
	if w.queue.Empty() {
		at := slices.Index(c.applicants, w.queue)
		c.applicants = slices.Delete(c.applicants, at, at+1)
		c.spareQueues.Put(w.queue)
	}
	w.ticket.holder.applicants.Remove(&w.inSubmitter)
	c.overflow.review(w.ticket.holder)
	if w.caller != nil {
		c.tasksWaiting--
	}
}

// answer ends an applicant's wait, with its ticket or a refusal.
func (c *Core) answer(w *wait, refusal *fault.Error) {
	c.dismiss(w)
	w.refusal = refusal
	if refusal == nil {
		c.issue(w.ticket.holder)
	} else {
		w.ticket = Ticket{}
	}
	c.changes++
	w.end()
}

// release hands a ticket's places to the applicants.
func (c *Core) release(t *Ticket) {
	switch t.fund {
	case noFund:
		return
	case ordinary, extra:
		c.allowance.charge(t, -t.places)
	case beyondLimit:
		c.overflow.release(t)
		c.endHeldReturn(t.holder)
	case gratis:
	}
	c.open--
	c.changes++
	if t.holder != nil {
		t.holder.unfinished--
	}
	if len(c.applicants) > 0 && t.holder != nil {
		c.overflow.review(t.holder)
		c.serveQueues()
		c.serveOverflow()
	}
}

// serveQueues gives the room that there is to the queues, which take turns.
func (c *Core) serveQueues() {
	for at := 0; at < len(c.applicants); {
		q := c.applicants[at]
		w := q.First()
		if !c.allowance.take(&w.ticket) {
			at++
			continue
		}
		c.applicants = append(slices.Delete(c.applicants, at, at+1), q)
		if w.caller != nil {
			c.overflow.advanced++
		}
		c.answer(w, nil)
	}
}

func (c *Core) allApplicants() []*wait {
	var all []*wait
	for _, q := range c.applicants {
		all = append(all, q.Values()...)
	}
	return all
}

// refuseInadmissible wakes the applicants that may no longer submit.
func (c *Core) refuseInadmissible() {
	for _, w := range c.allApplicants() {
		if err := c.refusal(w.ticket.holder, w.ticket.pair); err != nil {
			c.answer(w, err)
		}
	}
}
