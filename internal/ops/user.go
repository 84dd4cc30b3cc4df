package ops

import (
	"context"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/event"
	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/link"
	"github.com/sluice/sluice/internal/wire"
)

// A userEvent is an operation that never starts: a trigger finishes it.
type userEvent struct{ Op }

func (*userEvent) Start()   {}
func (*userEvent) Recycle() {}

// NewUserEvent returns an event that only a trigger fires. It takes the lock.
func (c *Core) NewUserEvent(label string, site ledger.Site) event.ID {
	c.Node.Lock()
	defer c.Node.Unlock()
	if err := c.halted.Load(); err != nil {
		return c.Failed(err.In("user event"))
	}
	u := new(userEvent)
	id := c.Open(&u.Op, u, ledger.UserEvent, Ticket{})
	u.Entry.Label, u.Entry.Detail = label, &ledger.Detail{Site: site}
	u.Entry.Set(ledger.Created, ledger.OnTrigger, ledger.NoPeer)
	return id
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
	switch {
	case op == nil || op.Entry.Kind != ledger.UserEvent:
	case awaited:
		op.Entry.Set(ledger.Ready, ledger.OnTrigger, ledger.NoPeer)
	default:
		op.Entry.Set(ledger.Created, ledger.OnTrigger, ledger.NoPeer)
	}
}

// fire gives one of this rank's user events its result.
func (c *Core) fire(id event.ID, failure *event.Failure) *fault.Error {
	if op := c.pending(id); op != nil && op.Entry.Kind == ledger.UserEvent {
		c.changes++
		c.finish(op, failure)
		return nil
	}
	if _, earlier := c.events.Result(id); earlier != nil && (earlier.Err.Code == fault.Canceled || earlier.Err.Code == fault.Verdict) {
		// Cancel or a verdict may race with a trigger, through nobody's fault.
		return nil
	}
	return fault.New(fault.Invalid, "%v has been triggered before; trigger a user event once, and make a new one for each use", id)
}

// FailUserEvents fails those that have not been triggered, or of them only those
// that something waits for, and reports whether there were any.
func (c *Core) FailUserEvents(err *fault.Error, onlyAwaited bool) bool {
	var doomed []event.ID
	for _, op := range c.bySlot {
		if op != nil && op.Entry.Kind == ledger.UserEvent && (!onlyAwaited || c.events.Watched(op.event)) {
			doomed = append(doomed, op.event)
		}
	}
	for _, id := range doomed {
		// Failing one may have triggered the next.
		if op := c.pending(id); op != nil {
			c.changes++
			c.Finish(op, err.In(op.Name()))
		}
	}
	return len(doomed) > 0
}

// A trigger gives a user event the result of its own preconditions. It needs no
// place in the allowance, since there is one for each user event.
type trigger struct {
	Op
	target event.ID
}

// Trigger fires a user event of any rank once the events have, with their first
// failure if there is one. It takes the lock.
func (c *Core) Trigger(ctx context.Context, target event.ID, after []event.ID, label string) event.ID {
	c.Node.Lock()
	defer c.Node.Unlock()
	err := c.foreign(target)
	if target == (event.ID{}) {
		err = fault.New(fault.Handle, "the event is the zero UserEvent; use one that NewUserEvent returned, here or on another rank")
	}
	if err == nil {
		err = c.refusal(c.CallerOf(ctx), pair{target.Rank, target.Rank})
	}
	if err != nil {
		return c.Failed(err.In("trigger"))
	}
	t := &trigger{target: target}
	id := c.Open(&t.Op, t, ledger.Trigger, c.Gratis())
	t.Entry.Label, t.Entry.Span, t.startsAnyway = label, SpanOf(ctx), true
	t.Entry.Detail = &ledger.Detail{Target: target.Ref()}
	c.Launch(&t.Op, after)
	return id
}

func (t *trigger) Start() {
	c, owner := t.core, int(t.target.Rank)
	if owner == c.Node.Rank() {
		t.end(c.fire(t.target, t.failure))
		return
	}
	if err := c.Barred(owner, owner); err != nil {
		t.end(err)
		return
	}
	c.triggers[t.event.Number] = t
	t.Entry.Set(ledger.Started, ledger.OnPeer, owner)
	c.Node.Peer(owner).Post(wire.Fire, appendFailure(event.AppendID(c.Node.Body().Uint64(t.event.Number), t.target), t.failure))
}

func (t *trigger) end(err *fault.Error) {
	if err != nil {
		t.core.Finish(&t.Op, err.In(t.Name()))
		return
	}
	t.core.finish(&t.Op, t.failure)
}

func (t *trigger) Recycle() { delete(t.core.triggers, t.event.Number) }

func (c *Core) onFire(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	number, id, failure := r.Uint64(), event.ReadID(&r), readFailure(&r)
	if err := r.End(); err != nil {
		return err
	}
	c.corroborateFailure(failure, func() {
		err := c.fire(id, failure)
		from.Post(wire.Fired, fault.Append(c.Node.Body().Uint64(number), err))
	})
	return nil
}

func (c *Core) onFired(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	t, err := c.triggers[r.Uint64()], fault.Read(&r)
	if r.End() != nil || t != nil && int(t.target.Rank) != from.Rank() {
		return wire.ErrMalformed
	}
	// A verdict may have ended the trigger.
	if t != nil {
		t.end(err)
	}
	return nil
}

func (c *Core) failTriggers(r *Ruling) {
	for _, number := range slices.Sorted(maps.Keys(c.triggers)) {
		if t := c.triggers[number]; t != nil && r.Hits(int(t.target.Rank), int(t.target.Rank)) {
			t.end(r.Err)
		}
	}
}
