package ops

import (
	"context"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
)

// An IdleState describes a rank at a moment when no operation is under way on it.
type IdleState struct {
	// Changes is the same in two idle states only if the rank did nothing in between.
	Changes uint64
	// Open counts the operations that still wait for preconditions, or for another rank to run them.
	Open int
	// FramesInFlight counts the frames about events and tasks that the rank has sent, less those that it has received.
	// The sum over all ranks is how many are on their way.
	FramesInFlight int64
}

// Drain refuses the application's submits, and waits until the rank is idle. It counts only the given ranks' frames.
func (c *Core) Drain(ranks []int) IdleState {
	if wasClosing := c.closing.Swap(true); !wasClosing {
		c.refuseInadmissible()
		for op := range c.disowned {
			c.failMemorySafeEvent(op)
		}
	}
	for c.active+c.serving > 0 {
		c.drainWaiter = new(progress.Waiter)
		c.Ledger.Waits.Begin(ledger.Endless, true)
		c.Node.Await(context.Background(), c.drainWaiter)
		c.Ledger.Waits.End(ledger.Endless)
	}
	idle := IdleState{Changes: c.changes, Open: c.open}
	for _, rank := range ranks {
		idle.FramesInFlight += c.frameBalance[rank]
	}
	return idle
}

// SetActive records whether an operation is under way on this rank, so that Drain waits for it. A task is under way until
// it returns, even while it waits, because it may give up the wait or have other goroutines. An operation that only waits
// for a partner or a signal is not, and a function of OnNothingLeft must fail it.
func (op *Op) SetActive(active bool) {
	active = active && op.ticket.kind != internal
	if active != op.active {
		op.active = active
		op.core.countWork(&op.core.active, active)
	}
}

// HandOver records that op has been sent to another rank. Only that rank knows whether op is under way, so that rank
// counts it, with Serve, until it answers.
func (op *Op) HandOver(rank int) {
	op.core.CountSent(rank)
	op.SetActive(false)
}

// Serve records that a piece of work for another rank has begun here, or has ended.
func (c *Core) Serve(begun bool) { c.countWork(&c.serving, begun) }

func (c *Core) countWork(counter *int, begun bool) {
	c.changes++
	if begun {
		*counter++
		return
	}
	*counter--
	if c.active+c.serving == 0 && c.drainWaiter != nil {
		c.Node.Signal(c.drainWaiter)
		c.drainWaiter = nil
	}
}

// CountSent makes Close wait for a frame to arrive. Call it if no operation is under way here for that frame.
func (c *Core) CountSent(to int) {
	c.frameBalance[to]++
	c.changes++
}

// CountReceived balances the sender's CountSent.
func (c *Core) CountReceived(from int) {
	c.frameBalance[from]--
	c.changes++
}
