package ops

import (
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
)

// A userEvent is an operation that never starts. A trigger finishes it.
type userEvent struct {
	Op
	// watched is set while something waits for the event. Only then can a missing trigger count as a stall.
	watched bool
	// triggerRank is the other rank that has a pending trigger for the event, or ledger.NoPeer.
	triggerRank int
}

func (*userEvent) Start()   {}
func (*userEvent) Recycle() {}

// NewUserEvent returns an event that only a trigger fires. It takes the lock.
func (c *Core) NewUserEvent(label string, site ledger.Site) event.ID {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	if err := c.haltErr.Load(); err != nil {
		return c.Failed(err.In("user event"))
	}
	u := &userEvent{triggerRank: ledger.NoPeer}
	id := c.Open(&u.Op, u, ledger.UserEvent, Ticket{})
	u.Entry.Label, u.Entry.Detail = label, &ledger.Detail{Site: site}
	u.updateEntry()
	return id
}

func (c *Core) userEvent(id event.ID) *userEvent { return asUserEvent(c.pending(id)) }

func asUserEvent(op *Op) *userEvent {
	if op == nil {
		return nil
	}
	u, _ := op.body.(*userEvent)
	return u
}

// updateEntry shows the event's state to the watchdog.
func (u *userEvent) updateEntry() {
	if u.watched {
		u.Entry.Set(ledger.Ready, ledger.OnTrigger, u.triggerRank)
	} else {
		u.Entry.Set(ledger.Created, ledger.OnTrigger, ledger.NoPeer)
	}
}

// NoteSent records that the application is sending the handles of some user events to a rank, or to ledger.ManyRanks.
// The watchdog may then expect that rank to trigger them. It takes the lock.
func (c *Core) NoteSent(ids []event.ID, to int) {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	for _, id := range ids {
		if u := c.userEvent(id); u != nil && to != c.Node.Rank() {
			u.Entry.Detail.NoteSent(to)
		}
	}
}

// Watch arranges for w to be called when an event of this rank fires, and marks a user event as watched. The event must
// not have fired yet.
func (c *Core) Watch(id event.ID, w event.Watcher) *event.Watch {
	if u := c.userEvent(id); u != nil {
		u.watched = true
		u.updateEntry()
	}
	return c.events.Watch(id, w)
}

// unwatch undoes watch. It returns the Body of the event's operation if nothing else waits for it, or else nil.
func (c *Core) unwatch(w *event.Watch) Body {
	slot, last := c.events.Unwatch(w)
	op := c.inSlot(slot)
	if !last || op == nil {
		return nil
	}
	if u := asUserEvent(op); u != nil {
		u.watched = false
		u.updateEntry()
	}
	return op.body
}

// fire gives one of this rank's user events its result.
func (c *Core) fire(id event.ID, failure *event.Failure) *fault.Error {
	if u := c.userEvent(id); u != nil {
		c.changes++
		c.finish(&u.Op, failure)
		return nil
	}
	if _, earlier := c.events.Result(id); earlier != nil && slices.Contains([]fault.Code{fault.Canceled, fault.Verdict, fault.Closed}, earlier.Err.Code) {
		return nil // A trigger may race with Cancel, a verdict or Close, which is not the application's mistake.
	}
	return fault.New(fault.Invalid, "%v has been triggered before; trigger a user event once, and make a new one for each use", id)
}

// lostBy reports whether a verdict means that the event's trigger will never come.
func (u *userEvent) lostBy(v *Verdict) bool {
	return v.all || u.triggerRank != ledger.NoPeer && v.Affects(u.triggerRank, u.triggerRank) ||
		v.triggersLost && u.watched && u.Entry.Detail.SentTo() != ledger.NoPeer
}

func (c *Core) failUserEvents(err *fault.Error, match func(*userEvent) bool) {
	for _, id := range c.findEvents(func(op *Op) bool { return asUserEvent(op) != nil && match(asUserEvent(op)) }) {
		if op := c.pending(id); op != nil { // Failing an earlier event may have triggered this one.
			c.changes++
			c.Finish(op, err.In(op.Name()))
		}
	}
}

var errNeverTriggered = fault.New(fault.Closed, "every rank has called Close, and nothing is left that could trigger it")

// FailAwaitedUserEvents fails the user events that something waits for. Call it when every rank is closing and nothing
// is left that could trigger them.
func (c *Core) FailAwaitedUserEvents() {
	c.failUserEvents(errNeverTriggered, func(u *userEvent) bool { return u.watched })
	for _, f := range c.onNothingLeft {
		f()
	}
}

// OnNothingLeft registers a function that fails, along with those user events, other waits which only the application
// could have ended.
func (c *Core) OnNothingLeft(f func()) { c.onNothingLeft = append(c.onNothingLeft, f) }
