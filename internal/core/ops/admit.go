package ops

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
)

// -ll:inflight gives a rank a number of places. An admitted operation's Ticket holds some of them until it ends.
//
// Admission has one rule. A submit that finds no room under -ll:inflight (allowance.go) blocks until there is room, or
// until its submitter (caller.go) has no unfinished operation. In that case it goes beyond the limit (overflow.go).
//
// So at worst a submit waits for its submitter's own earlier operations, whatever other submitters hold. Suppose that a
// program would finish if every submitter waited for each operation before submitting the next or returning. Then it
// finishes under any limit. Other programs may block forever, and only the watchdog can prove that (refuse.go).

// A submitQueue holds the blocked submits of operations between one pair of ranks.
type submitQueue struct {
	pair
	fifo.List[*wait]
}

// TasksWaiting returns how many tasks are blocked at the limit.
func (c *Core) TasksWaiting() int { return c.tasksWaiting }

// SubmitError returns why the application cannot submit an operation between two ranks, or nil. It needs no lock.
func (c *Core) SubmitError(a, b int) *fault.Error {
	if c.closing.Load() {
		return ErrClosed
	}
	return c.LocalPairError(a, b)
}

// submitError is SubmitError for any submitter. Tasks may submit during Close, which waits for them.
func (c *Core) submitError(submitter *Caller, p pair) *fault.Error {
	switch {
	case submitter == &c.application:
		return c.SubmitError(int(p.a), int(p.b))
	case c.runaways.has(submitter.Family):
		return c.runawayError(submitter.Family)
	}
	return c.LocalPairError(int(p.a), int(p.b))
}

func (c *Core) checkSubmit(ctx context.Context, submitter *Caller, p pair) *fault.Error {
	if err := c.submitError(submitter, p); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return fault.New(fault.Refused, "not submitted: %w", err)
	}
	return nil
}

// Admit returns a ticket for an operation between ranks a and b, either of which may be this one. bytes is the memory
// that the operation holds. At the limit Admit blocks, and releases the lock meanwhile. Pass the ticket to Open or
// ReturnTicket.
func (c *Core) Admit(ctx context.Context, a, b, bytes int) (Ticket, *fault.Error) {
	return c.AdmitFor(ctx, c.CallerOf(ctx), a, b, bytes)
}

// AdmitFor is Admit with the result of CallerOf, which can be obtained before taking the lock.
func (c *Core) AdmitFor(ctx context.Context, task *Caller, a, b, bytes int) (Ticket, *fault.Error) {
	t := Ticket{places: int32(min(1+bytes/PlaceBytes, math.MaxInt32)), pair: pair{int32(a), int32(b)}, submitter: c.submitter(task)}
	if err := c.checkSubmit(ctx, t.submitter, t.pair); err != nil {
		return Ticket{}, err
	}
	if taken := c.allowance.take(&t); !taken {
		return c.admitAtLimit(ctx, t)
	}
	c.countTicket(t.submitter)
	return t, nil
}

// AdmitUncounted is Admit for a local operation that takes no place. The caller must bound such operations itself.
func (c *Core) AdmitUncounted(ctx context.Context) (Ticket, *fault.Error) {
	self := int32(c.Node.Rank())
	if err := c.checkSubmit(ctx, c.submitter(c.CallerOf(ctx)), pair{self, self}); err != nil {
		return Ticket{}, err
	}
	return c.UncountedTicket(), nil
}

// UncountedTicket is AdmitUncounted for an operation that is never refused.
func (c *Core) UncountedTicket() Ticket {
	c.open++
	return Ticket{kind: uncounted}
}

// ReturnTicket releases a ticket that is not needed after all.
func (c *Core) ReturnTicket(t Ticket) { c.release(&t) }

func (c *Core) countTicket(submitter *Caller) {
	c.open++
	submitter.unfinished++
	if !submitter.blocked.Empty() {
		c.overflow.updateEligible(submitter)
	}
}

func (c *Core) admitAtLimit(ctx context.Context, t Ticket) (Ticket, *fault.Error) {
	submitter := t.submitter
	switch idle := submitter.unfinished == 0; {
	case idle && c.overflow.tooDeep(submitter):
		c.runaways.add(submitter.Family)
		c.refuseInadmissible()
		return Ticket{}, c.runawayError(submitter.Family)
	case idle && c.overflow.admitsAtOnce(submitter):
		c.overflow.take(&t)
		c.countTicket(submitter)
		return t, nil
	case submitter.refused.count >= refusalsWithProof && c.wasJustRefused(submitter):
		submitter.refused.at = time.Now()
		return Ticket{}, submitter.refused.err
	}
	w := c.newWait(ctx)
	defer c.spareWaits.Put(w)
	w.ticket, w.refusal, w.retry = t, nil, c.wasJustRefused(submitter)
	c.queueSubmit(w)
	if inTime := w.block(ctx, ledger.OnAdmission, event.ID{}, func() { c.unqueueSubmit(w) }); !inTime {
		return Ticket{}, fault.New(fault.Refused, "not submitted: %w while waiting at the limit of -ll:inflight %d operations",
			ctx.Err(), c.allowance.limit)
	}
	// A verdict may have come since the ticket was granted. The operation's Start checks for that.
	return w.ticket, w.refusal
}

func (c *Core) queueSubmit(w *wait) {
	at := slices.IndexFunc(c.submitQueues, func(q *submitQueue) bool { return q.pair == w.ticket.pair })
	if at >= 0 {
		w.queue = c.submitQueues[at]
	} else {
		w.queue = c.spareQueues.Get()
		w.queue.pair = w.ticket.pair
		c.submitQueues = append(c.submitQueues, w.queue)
	}
	w.queue.Push(&w.inQueue, w)
	w.ticket.submitter.blocked.Push(&w.inSubmitter, w)
	c.overflow.updateEligible(w.ticket.submitter)
	if w.task != nil {
		c.tasksWaiting++
	}
	c.startPacing()
}

func (c *Core) unqueueSubmit(w *wait) {
	w.queue.Remove(&w.inQueue)
	if w.queue.Empty() {
		c.submitQueues = slices.DeleteFunc(c.submitQueues, func(q *submitQueue) bool { return q == w.queue })
		c.spareQueues.Put(w.queue)
	}
	w.ticket.submitter.blocked.Remove(&w.inSubmitter)
	c.overflow.updateEligible(w.ticket.submitter)
	if w.task != nil {
		c.tasksWaiting--
	}
}

// wakeSubmit ends a blocked submit. The submit gets its ticket if refusal is nil, and otherwise fails.
func (c *Core) wakeSubmit(w *wait, refusal *fault.Error) {
	c.unqueueSubmit(w)
	w.refusal = refusal
	if refusal == nil {
		c.countTicket(w.ticket.submitter)
	} else {
		w.ticket = Ticket{}
	}
	c.changes++
	w.end()
}

// release frees a ticket's places, and admits the blocked submits that can go on as a result.
func (c *Core) release(t *Ticket) {
	switch t.kind {
	case internal:
		return
	case ordinary, extra:
		c.allowance.charge(t, -t.places)
	case beyondLimit:
		c.overflow.release(t)
		c.endOverflowWait(t.submitter)
	}
	c.open--
	c.changes++
	if t.kind == uncounted {
		return
	}
	t.submitter.unfinished--
	if len(c.submitQueues) > 0 {
		c.overflow.updateEligible(t.submitter)
		c.admitBlocked()
	}
}

// admitBlocked gives the free places to the queues, which take turns, and then fills the overflow.
func (c *Core) admitBlocked() {
	for at := 0; at < len(c.submitQueues); {
		q := c.submitQueues[at]
		w := q.First()
		if taken := c.allowance.take(&w.ticket); !taken {
			at++
			continue
		}
		c.submitQueues = append(slices.Delete(c.submitQueues, at, at+1), q)
		if w.task != nil {
			c.overflow.advanced++
		}
		c.wakeSubmit(w, nil)
	}
	for o := &c.overflow; !o.deepest.Empty() && o.admitsAtOnce(o.deepest.First()); {
		c.grantOverflow(o.deepest.First())
	}
}

func (c *Core) blockedSubmits() (all []*wait) {
	for _, q := range c.submitQueues {
		all = slices.AppendSeq(all, q.All)
	}
	return all
}

// refuseInadmissible fails the blocked submits that could no longer be admitted even if there were room.
func (c *Core) refuseInadmissible() {
	for _, w := range c.blockedSubmits() {
		if err := c.submitError(w.ticket.submitter, w.ticket.pair); err != nil {
			c.wakeSubmit(w, err)
		}
	}
}
