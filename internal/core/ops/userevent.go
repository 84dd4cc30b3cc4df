package ops

import (
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
)

// A userEvent is an operation that never starts: a trigger finishes it.
type userEvent struct {
	Op
	awaited bool
	// source is the rank that has a trigger waiting for it, or ledger.NoPeer.
	source int
}

func (*userEvent) Start()   {}
func (*userEvent) Recycle() {}

// NewUserEvent returns an event that only a trigger fires. It takes the lock.
func (c *Core) NewUserEvent(label string, site ledger.Site) event.ID {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	if err := c.halted.Load(); err != nil {
		return c.Failed(err.In("user event"))
	}
	u := &userEvent{source: ledger.NoPeer}
	id := c.Open(&u.Op, u, ledger.UserEvent, Ticket{})
	u.Entry.Label, u.Entry.Detail = label, &ledger.Detail{Site: site}
	u.publish()
	return id
}

// userEvent returns the one of this rank that id names, or nil if it has fired.
func (c *Core) userEvent(id event.ID) *userEvent {
	if op := c.pending(id); op != nil {
		u, _ := op.body.(*userEvent)
		return u
	}
	return nil
}

func (u *userEvent) publish() {
	if u.awaited {
		u.Entry.Set(ledger.Ready, ledger.OnTrigger, u.source)
	} else {
		u.Entry.Set(ledger.Created, ledger.OnTrigger, ledger.NoPeer)
	}
}

// NoteSent tells the watchdog that the application is sending the handles of some user events
// to a rank, or to ledger.ManyRanks, which may then be expected to trigger them. It takes the lock.
func (c *Core) NoteSent(ids []event.ID, to int) {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	for _, id := range ids {
		if u := c.userEvent(id); u != nil && to != c.Node.Rank() {
			u.Entry.Detail.NoteSent(to)
		}
	}
}

// watch is Table.Watch, and tells the watchdog of a user event that is now awaited:
// one that is not may stay untriggered for ever.
func (c *Core) watch(id event.ID, w event.Watcher) *event.Watch {
	c.setAwaited(c.pending(id), true)
	return c.events.Watch(id, w)
}

// unwatch returns the operation that nothing waits for any more, if there is one.
func (c *Core) unwatch(w *event.Watch) Body {
	if slot, last := c.events.Unwatch(w); last && int(slot) < len(c.bySlot) && c.bySlot[slot] != nil {
		c.setAwaited(c.bySlot[slot], false)
		return c.bySlot[slot].body
	}
	return nil
}

func (*Core) setAwaited(op *Op, awaited bool) {
	if op != nil && op.Entry.Kind == ledger.UserEvent {
		u := op.body.(*userEvent)
		u.awaited = awaited
		u.publish()
	}
}

// fire gives one of this rank's user events its result.
func (c *Core) fire(id event.ID, failure *event.Failure) *fault.Error {
	if u := c.userEvent(id); u != nil {
		c.changes++
		c.finish(&u.Op, failure)
		return nil
	}
	if _, earlier := c.events.Result(id); earlier != nil && slices.Contains([]fault.Code{fault.Canceled, fault.Verdict, fault.Closed}, earlier.Err.Code) {
		// Cancel, a verdict or Close may race with a trigger, through nobody's fault.
		return nil
	}
	return fault.New(fault.Invalid, "%v has been triggered before; trigger a user event once, and make a new one for each use", id)
}

// failUserEvents fails those that have not been triggered and that are doomed.
func (c *Core) failUserEvents(err *fault.Error, doomed func(*userEvent) bool) {
	var ids []event.ID
	for _, op := range c.bySlot {
		if op != nil && op.Entry.Kind == ledger.UserEvent && doomed(op.body.(*userEvent)) {
			ids = append(ids, op.event)
		}
	}
	for _, id := range ids {
		// Failing one may have triggered the next.
		if op := c.pending(id); op != nil {
			c.changes++
			c.Finish(op, err.In(op.Name()))
		}
	}
}

// failOrphans fails the user events whose triggers a ruling has cut off.
func (c *Core) failOrphans(r *Verdict) {
	c.failUserEvents(r.Err, func(u *userEvent) bool {
		return r.all || u.source != ledger.NoPeer && r.Affects(u.source, u.source) || r.deserted && u.awaited && u.Entry.Detail.SentTo() != ledger.NoPeer
	})
}

var errNeverTriggered = fault.New(fault.Closed, "every rank has called Close, and nothing is left that could trigger it")

// FailAwaitedUserEvents is for a job in which every rank is closing, and nothing can trigger them.
func (c *Core) FailAwaitedUserEvents() {
	c.failUserEvents(errNeverTriggered, func(u *userEvent) bool { return u.awaited })
}
