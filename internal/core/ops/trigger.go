package ops

import (
	"context"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A trigger gives a user event the result of its own preconditions. It needs no
// place in the allowance, since there is one for each user event.
type trigger struct {
	Op
	target event.ID
	// bound is set while the event's owner has been told to expect it, and it has not started.
	bound bool
}

// Trigger fires a user event of any rank once the events have, with their first
// failure if there is one. It takes the lock.
func (c *Core) Trigger(ctx context.Context, target event.ID, after []event.ID, label string) event.ID {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	err := c.foreign(target)
	if target == (event.ID{}) {
		err = fault.New(fault.Handle, "the event is the zero UserEvent; use one that NewUserEvent returned, here or on another rank")
	}
	if err == nil {
		err = c.refusal(c.submitter(c.CallerOf(ctx)), pair{target.Rank, target.Rank})
	}
	if err != nil {
		return c.Failed(err.In("trigger"))
	}
	t := &trigger{target: target}
	id := c.Open(&t.Op, t, ledger.Trigger, c.UncountedTicket())
	t.Entry.Label, t.Entry.Span, t.startsAnyway = label, SpanOf(ctx), true
	t.Entry.Detail = &ledger.Detail{Target: target.Ref()}
	c.Launch(&t.Op, after)
	if t.awaited > 0 && int(target.Rank) != c.Node.Rank() {
		t.bind(true)
	}
	return id
}

// bind tells the event's owner that it depends on this rank, or no longer does. The owner
// can then fail the event if this rank is lost.
func (t *trigger) bind(bound bool) {
	c, owner := t.core, int(t.target.Rank)
	t.bound = bound
	if c.LocalPairError(owner, owner) == nil {
		c.Notify(c.Node.Peer(owner), wire.Bind, event.AppendID(c.Node.Body().Bool(bound), t.target))
	}
}

func (c *Core) onBind(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	bound, id := r.Bool(), event.ReadID(&r)
	if err := r.End(); err != nil {
		return err
	}
	c.CountReceived(from.Rank())
	u, lost := c.userEvent(id), c.LocalPairError(from.Rank(), from.Rank())
	switch {
	case u == nil:
	case bound && lost != nil:
		c.Finish(&u.Op, lost.In(u.Name()))
	case bound:
		u.source = from.Rank()
		u.publish()
	case u.source == from.Rank():
		u.source = ledger.NoPeer
		u.publish()
	}
	return nil
}

func (t *trigger) Start() {
	c, owner := t.core, int(t.target.Rank)
	t.bound = false
	if owner == c.Node.Rank() {
		t.end(c.fire(t.target, t.failure))
		return
	}
	if err := c.LocalPairError(owner, owner); err != nil {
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

func (t *trigger) Recycle() {
	delete(t.core.triggers, t.event.Number)
	if t.bound {
		// It was canceled.
		t.bind(false)
	}
}

func (c *Core) onFire(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	number, id, failure := r.Uint64(), event.ReadID(&r), readFailure(&r)
	if err := r.End(); err != nil {
		return err
	}
	c.corroborateFailure(failure, func() {
		err := c.fire(id, failure)
		from.Post(wire.Fired, wire.AppendError(c.Node.Body().Uint64(number), err))
	})
	return nil
}

func (c *Core) onFired(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	t, err := c.triggers[r.Uint64()], wire.ReadError(&r)
	if r.End() != nil || t != nil && int(t.target.Rank) != from.Rank() {
		return wire.ErrMalformed
	}
	// A verdict may have ended the trigger.
	if t != nil {
		t.end(err)
	}
	return nil
}

func (c *Core) failTriggers(r *Verdict) {
	for _, number := range slices.Sorted(maps.Keys(c.triggers)) {
		if t := c.triggers[number]; t != nil && r.Affects(int(t.target.Rank), int(t.target.Rank)) {
			t.end(r.Err)
		}
	}
}
