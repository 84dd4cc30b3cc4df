package ops

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/event"
	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/fifo"
	"github.com/sluice/sluice/internal/ledger"
)

// applicants are the submits that wait at the limit. None of them fits at present.
type applicants struct {
	// queues has one for each pair of ranks with applicants. They take turns.
	queues []*applicantQueue
	// eligible holds, deepest first, those of tasks with nothing in the reserve.
	eligible fifo.Ranked[*wait]
	// tasks counts those of tasks.
	tasks int

	// timer runs while there are any. changes is Core.changes when it was set.
	timer   *time.Timer
	changes uint64
	// refusals counts the times in a row that all was found dormant, with no change
	// between but their own. refusedAt is Core.changes after the last.
	refusals  int
	refusedAt uint64
}

type applicantQueue struct {
	pair
	fifo.List[*wait]
}

// TasksWaiting returns how many tasks wait to submit.
func (c *Core) TasksWaiting() int { return c.applicants.tasks }

// Refusal returns why the application cannot submit an operation between two
// ranks, or nil. It needs no lock.
func (c *Core) Refusal(a, b int) *fault.Error {
	if c.closing.Load() {
		return ErrClosed
	}
	return c.Barred(a, b)
}

// refusal lets tasks submit during Close, which waits for them.
func (c *Core) refusal(caller *Caller, p pair) *fault.Error {
	switch {
	case caller == nil:
		return c.Refusal(int(p.a), int(p.b))
	case c.reserve.runaways[caller.Family]:
		return fault.New(fault.Limit, "not submitted: tasks that descend from task %d:%d have filled -ll:inflight %d and then nested deeper than its reserve of %d; "+
			"end their recursion sooner, or raise -ll:inflight", caller.Family.Rank, caller.Family.Number, c.allowance.limit, c.reserve.size)
	}
	return c.Barred(int(p.a), int(p.b))
}

// Admit returns a ticket for an operation between two ranks, either of which may
// be this one, that holds some bytes of memory. At the limit it waits, and releases
// the lock meanwhile. The caller must pass the Ticket to Open or GiveBack.
func (c *Core) Admit(ctx context.Context, a, b, bytes int) (Ticket, *fault.Error) {
	t := Ticket{places: int32(min(1+bytes/PlaceBytes, math.MaxInt32)), pair: pair{int32(a), int32(b)}}
	if c.Refusal(a, b) != nil || len(c.reserve.runaways) > 0 {
		if err := c.refusal(c.CallerOf(ctx), t.pair); err != nil {
			return Ticket{}, err
		}
	}
	if err := ctx.Err(); err != nil {
		return Ticket{}, fault.New(fault.Refused, "not submitted: %w", err)
	}
	if c.allowance.take(&t) {
		c.open++
		return t, nil
	}
	return c.apply(ctx, t)
}

// GiveBack is for a ticket that is not needed after all.
func (c *Core) GiveBack(t Ticket) { c.release(&t) }

// Gratis returns a ticket that takes no place, so the caller must bound their
// number in some other way.
func (c *Core) Gratis() Ticket {
	c.open++
	return Ticket{fund: gratis}
}

func (c *Core) apply(ctx context.Context, t Ticket) (Ticket, *fault.Error) {
	caller := c.CallerOf(ctx)
	if caller != nil && !caller.reserved {
		switch c.reserve.take(&t, caller) {
		case granted:
			c.open++
			return t, nil
		case spent:
			c.refuseApplicants()
			return Ticket{}, c.refusal(caller, t.pair)
		case mustWait:
		}
	}
	if c.stillDormant() {
		return Ticket{}, c.dormancy()
	}
	w := c.newWait(caller)
	defer c.spareWaits.Put(w)
	w.ticket, w.refusal = t, nil
	c.enlist(w)
	if !w.block(ctx, ledger.OnAdmission, event.ID{}, func() { c.dismiss(w) }) {
		return Ticket{}, fault.New(fault.Refused, "not submitted: %w while waiting at the limit of -ll:inflight %d operations",
			ctx.Err(), c.allowance.limit)
	}
	// A verdict may have come since the ticket was granted; Start sees to that.
	return w.ticket, w.refusal
}

func (c *Core) enlist(w *wait) {
	a := &c.applicants
	at := slices.IndexFunc(a.queues, func(q *applicantQueue) bool { return q.pair == w.ticket.pair })
	if at < 0 {
		at, a.queues = len(a.queues), append(a.queues, c.spareQueues.Get())
		a.queues[at].pair = w.ticket.pair
	}
	w.queue = a.queues[at]
	w.queue.Push(&w.inQueue, w)
	if w.caller != nil {
		a.tasks++
		c.nominate(w)
	}
	if a.timer == nil {
		a.timer, a.changes = time.AfterFunc(dormancyTime, c.checkDormancy), c.changes
	}
}

func (w *wait) depth() fifo.Key { return fifo.Key{Major: w.caller.Depth} }

// nominate puts a task's applicant in line for the reserve.
func (c *Core) nominate(w *wait) {
	if w.caller.reserved {
		w.caller.deferred = append(w.caller.deferred, w)
	} else {
		c.applicants.eligible.Push(w.depth(), &w.inEligible, w)
	}
}

func (c *Core) dismiss(w *wait) {
	a := &c.applicants
	if w.queue.Remove(&w.inQueue); w.queue.Empty() {
		at := slices.Index(a.queues, w.queue)
		a.queues = slices.Delete(a.queues, at, at+1)
		c.spareQueues.Put(w.queue)
	}
	if w.caller == nil {
		return
	}
	if a.tasks--; w.inEligible.Listed() {
		a.eligible.Remove(w.depth(), &w.inEligible)
	} else {
		w.caller.deferred = slices.DeleteFunc(w.caller.deferred, func(other *wait) bool { return other == w })
	}
}

// answer ends an applicant's wait, with its ticket or a refusal.
func (c *Core) answer(w *wait, refusal *fault.Error) {
	if w.refusal = refusal; refusal == nil {
		c.open++
	} else {
		w.ticket = Ticket{}
	}
	c.changes++
	c.dismiss(w)
	w.end()
}

// release hands a ticket's places to the applicants.
func (c *Core) release(t *Ticket) {
	switch t.fund {
	case noFund:
		return
	case ordinary, extra:
		c.allowance.charge(t, -t.places)
	case commons, ladder:
		c.reserve.release(t)
		for _, w := range t.holder.deferred {
			c.nominate(w)
		}
		t.holder.deferred = nil
	case gratis:
	}
	c.open--
	c.changes++
	if len(c.applicants.queues) > 0 {
		c.serveQueues()
		c.serveReserve()
	}
}

func (c *Core) serveQueues() {
	a := &c.applicants
	for at := 0; at < len(a.queues); {
		q := a.queues[at]
		if w := q.First(); c.allowance.take(&w.ticket) {
			a.queues = append(slices.Delete(a.queues, at, at+1), q)
			c.answer(w, nil)
		} else {
			at++
		}
	}
}

func (c *Core) serveReserve() {
	for eligible := &c.applicants.eligible; !eligible.Empty(); {
		w := eligible.First()
		if w.caller.reserved {
			// Another goroutine of the same task came first.
			eligible.Remove(w.depth(), &w.inEligible)
			c.nominate(w)
			continue
		}
		switch c.reserve.take(&w.ticket, w.caller) {
		case granted:
			c.answer(w, nil)
		case spent:
			c.refuseApplicants()
		case mustWait:
			return
		}
	}
}

func (c *Core) allApplicants() []*wait {
	var all []*wait
	for _, q := range c.applicants.queues {
		all = append(all, q.Values()...)
	}
	return all
}

// refuseApplicants wakes those that have become inadmissible.
func (c *Core) refuseApplicants() {
	for _, w := range c.allApplicants() {
		if err := c.refusal(w.caller, w.ticket.pair); err != nil {
			c.answer(w, err)
		}
	}
}
