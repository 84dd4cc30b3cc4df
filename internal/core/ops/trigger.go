package ops

import (
	"context"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A trigger fires a user event with the result of its own preconditions. For another rank's event it sends wire.Fire,
// and finishes on wire.Fired. It takes no place in the allowance, since there is only one for each user event.
type trigger struct {
	Op
	target event.ID
	// bound is set while the trigger waits for its preconditions and the event's owner knows of it (wire.Bind).
	bound bool
}

func (t *trigger) owner() int { return int(t.target.Rank) }

// Trigger fires a user event of any rank once some events have fired, with their result. It takes the lock.
func (c *Core) Trigger(ctx context.Context, target event.ID, after []event.ID, label string) event.ID {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	err := c.checkOwner(target)
	if target == (event.ID{}) {
		err = fault.New(fault.Handle, "the event is the zero UserEvent; use one that NewUserEvent returned, here or on another rank")
	}
	if err == nil {
		err = c.submitError(c.submitter(c.CallerOf(ctx)), pair{target.Rank, target.Rank})
	}
	if err != nil {
		return c.Failed(err.In("trigger"))
	}
	t := &trigger{Op: Op{startsAnyway: true}, target: target}
	id := c.Open(&t.Op, t, ledger.Trigger, c.UncountedTicket())
	t.Entry.Label, t.Entry.Span, t.Entry.Detail = label, SpanOf(ctx), &ledger.Detail{Target: target.Ref()}
	c.Launch(&t.Op, after)
	if t.awaited > 0 && t.owner() != c.Node.Rank() {
		t.bind(true)
	}
	return id
}

// bind reports to the owner whether its event depends on this rank, so that the owner can fail the event if this rank
// is lost.
func (t *trigger) bind(bound bool) {
	c := t.core
	t.bound = bound
	if c.RankError(t.owner()) == nil {
		c.Notify(c.Node.Peer(t.owner()), wire.Bind, event.AppendID(c.Node.Body().Bool(bound), t.target))
	}
}

func (c *Core) onBind(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	bound, id := r.Bool(), event.ReadID(&r)
	if err := r.End(); err != nil {
		return err
	}
	c.CountReceived(from.Rank())
	u := c.userEvent(id)
	switch lost := c.RankError(from.Rank()); {
	case u == nil:
	case bound && lost != nil:
		c.Finish(&u.Op, lost.In(u.Name()))
	case bound:
		u.triggerRank = from.Rank()
		u.updateEntry()
	case u.triggerRank == from.Rank():
		u.triggerRank = ledger.NoPeer
		u.updateEntry()
	}
	return nil
}

func (t *trigger) Start() {
	c := t.core
	t.bound = false
	if t.owner() == c.Node.Rank() {
		t.end(c.fire(t.target, t.failure))
		return
	}
	if err := c.RankError(t.owner()); err != nil {
		t.end(err)
		return
	}
	c.triggers[t.event.Number] = t
	t.Entry.Set(ledger.Started, ledger.OnPeer, t.owner())
	c.Node.Peer(t.owner()).Post(wire.Fire, appendFailure(event.AppendID(c.Node.Body().Uint64(t.event.Number), t.target), t.failure))
}

// end finishes the trigger with err, or with the result of its preconditions if err is nil.
func (t *trigger) end(err *fault.Error) {
	if err != nil {
		t.core.Finish(&t.Op, err.In(t.Name()))
		return
	}
	t.core.finish(&t.Op, t.failure)
}

func (t *trigger) Recycle() {
	delete(t.core.triggers, t.event.Number)
	if t.bound { // The trigger was canceled before it started.
		t.bind(false)
	}
}

func (c *Core) onFire(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	number, id, failure := r.Uint64(), event.ReadID(&r), readFailure(&r)
	if err := r.End(); err != nil {
		return err
	}
	if failure == nil {
		c.fireFor(from, number, id, nil)
	} else {
		c.AfterLocalVerdict(failure.Err, func() { c.fireFor(from, number, id, failure) })
	}
	return nil
}

// fireFor fires a user event for another rank's trigger, and answers that rank.
func (c *Core) fireFor(peer *link.Peer, number uint64, id event.ID, failure *event.Failure) {
	err := c.fire(id, failure) // Do this first, since it may overwrite Node.Body.
	peer.Post(wire.Fired, wire.AppendError(c.Node.Body().Uint64(number), err))
}

func (c *Core) onFired(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	t, err := c.triggers[r.Uint64()], wire.ReadError(&r)
	if r.End() != nil || t != nil && t.owner() != from.Rank() {
		return wire.ErrMalformed
	}
	if t != nil { // A verdict may have ended the trigger already.
		t.end(err)
	}
	return nil
}
