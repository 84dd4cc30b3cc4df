package ops

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A Stopper is a Body that can be canceled after it has started.
type Stopper interface {
	// Stop ends the operation with err as soon as it can.
	Stop(err *fault.Error)
	// GiveUp is called if the operation has not finished right after Stop. It must call Abandon.
	GiveUp(err *fault.Error)
}

// ErrCanceled is the error of an operation that was canceled.
var ErrCanceled = fault.New(fault.Canceled, "canceled")

// Cancel cancels the operations of some events, which may be any rank's. It returns an event that fires once none of
// them can access its memory any more. It takes the lock.
func (c *Core) Cancel(ids []event.ID) event.ID {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	m := c.spareMerges.Get()
	safe := c.Open(&m.Op, m, ledger.Cancel, Ticket{})
	for _, id := range ids {
		if id == (event.ID{}) {
			continue
		}
		m.awaited++
		if err := c.checkOwner(id); err != nil {
			m.Fired(&event.Failure{Err: err.In("cancel")})
			continue
		}
		if owner := int(id.Rank); owner == c.Node.Rank() {
			c.stop(id, ErrCanceled)
		} else if c.RankError(owner) == nil {
			c.Notify(c.Node.Peer(owner), wire.Cancel, event.AppendID(c.Node.Body(), id))
		}
		(&safetyWatcher{op: &m.Op, id: id}).watch()
	}
	c.Node.Flush() // This finishes the stopped copies that had sent nothing yet.
	for _, id := range ids {
		c.giveUp(id, ErrCanceled)
	}
	c.Launch(&m.Op, nil)
	return safe
}

func (c *Core) onCancel(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	id := event.ReadID(&r)
	if err := r.End(); err != nil {
		return err
	}
	c.CountReceived(from.Rank())
	c.stop(id, ErrCanceled)
	c.giveUp(id, ErrCanceled)
	return nil
}

// stop fails an operation that has not started, and asks a started one to stop. It ignores the operations that Sluice
// makes for itself, such as proxies, because other operations rely on their results.
func (c *Core) stop(id event.ID, err *fault.Error) {
	op := c.pending(id)
	if op == nil || op.ticket.kind == internal && op.Entry.Kind != ledger.UserEvent {
		return
	}
	if op.awaited > 0 && !op.startsIfCanceled {
		c.unwatchPreconditions(op)
		c.Finish(op, err.In(op.Name()))
	} else if body, ok := op.body.(Stopper); ok {
		body.Stop(err)
	}
}

// unwatchPreconditions stops watching the preconditions of op that have not fired, and returns how many there were.
func (c *Core) unwatchPreconditions(op *Op) (count int) {
	for _, watch := range op.watches {
		if watch.Pending(op) {
			count++
			c.unsubscribeIfUnwatched(c.unwatch(watch))
		}
	}
	c.changes++
	return count
}

func (c *Core) giveUp(id event.ID, err *fault.Error) {
	if op := c.pending(id); op != nil {
		if body, ok := op.body.(Stopper); ok {
			body.GiveUp(err)
		}
	}
}

// A safetyWatcher waits for a canceled operation's event, whatever its result, and then until its memory is safe.
type safetyWatcher struct {
	op *Op
	id event.ID
	// onSafeEvent is set once the operation has failed and id has become the failure's Safe event.
	onSafeEvent bool
}

func (s *safetyWatcher) watch() {
	c := s.op.core
	local := c.localize(s.id)
	if fired, failure := c.events.Result(local); fired {
		s.Fired(failure)
	} else {
		c.Watch(local, s)
	}
}

func (s *safetyWatcher) Fired(failure *event.Failure) {
	c, owner := s.op.core, int(s.id.Rank)
	switch {
	case failure == nil:
	case s.onSafeEvent || failure.Err.Code == fault.Forgotten || owner != c.Node.Rank() && c.RankError(owner) != nil:
		// The memory is not known to be safe, so the cancellation fails too.
	case failure.Safe != (event.ID{}):
		s.id, s.onSafeEvent = failure.Safe, true
		s.watch()
		return
	default:
		failure = nil
	}
	s.op.Fired(failure)
}
