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
	// GiveUp is called if that was not soon enough, and must call Abandon.
	GiveUp(err *fault.Error)
}

// ErrCanceled is the error of what was canceled.
var ErrCanceled = fault.New(fault.Canceled, "canceled")

// Cancel cancels the operations behind events of any rank. It returns an event
// that fires once all have let go of their memory. It takes the lock.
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
		if err := c.foreign(id); err != nil {
			m.Fired(&event.Failure{Err: err.In("cancel")})
			continue
		}
		if owner := int(id.Rank); owner == c.Node.Rank() {
			c.stop(id, ErrCanceled)
		} else if c.LocalPairError(owner, owner) == nil {
			c.Notify(c.Node.Peer(owner), wire.Cancel, event.AppendID(c.Node.Body(), id))
		}
		(&settlement{op: &m.Op, id: id}).watch()
	}
	// Copies that have not begun to leave end here.
	c.Node.Flush()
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

// stop leaves the runtime's own operations alone: others rely on what they say.
func (c *Core) stop(id event.ID, err *fault.Error) {
	op := c.pending(id)
	switch {
	case op == nil || op.ticket.fund == noFund && op.Entry.Kind != ledger.UserEvent:
	case op.awaited > 0:
		for _, watch := range op.watches {
			if watch.Awaited(op) != 0 {
				awaited := c.unwatch(watch)
				c.noteCanceledWait(awaited)
			}
		}
		c.changes++
		c.Finish(op, err.In(op.Name()))
	default:
		if body, ok := op.body.(Stopper); ok {
			body.Stop(err)
		}
	}
}

func (c *Core) giveUp(id event.ID, err *fault.Error) {
	if op := c.pending(id); op != nil {
		if body, ok := op.body.(Stopper); ok {
			body.GiveUp(err)
		}
	}
}

// A settlement waits for an event, whatever its result, and then until its memory
// is safe.
type settlement struct {
	op *Op
	id event.ID
	// second is set once id is the event that says that the memory is safe.
	second bool
}

func (s *settlement) watch() {
	c := s.op.core
	local := c.localize(s.id)
	if fired, failure := c.events.Result(local); fired {
		s.Fired(failure)
	} else {
		c.watch(local, s)
	}
}

func (s *settlement) Fired(failure *event.Failure) {
	c, owner := s.op.core, int(s.id.Rank)
	switch {
	case failure == nil:
	case s.second || failure.Err.Code == fault.Forgotten || owner != c.Node.Rank() && c.LocalPairError(owner, owner) != nil:
		// Nothing is known of the memory.
	case failure.Safe != (event.ID{}):
		s.id, s.second = failure.Safe, true
		s.watch()
		return
	default:
		failure = nil
	}
	s.op.Fired(failure)
}
