package ops

import (
	"context"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
)

// A IdleState is the state of a rank at a moment when none of its operations is under
// way. Two in a row with the same Changes show that it did nothing in between.
type IdleState struct {
	Changes uint64
	// Open counts the operations that still wait for preconditions or for another
	// rank to run them.
	Open int
	// Notes is the frames about events and tasks that it has sent, less those that it has
	// received. Over all ranks, that is how many are on their way.
	Notes int64
}

// Drain stops the application's submits, and waits for a lull. Notes covers the
// given ranks.
func (c *Core) Drain(ranks []int) IdleState {
	if !c.closing.Swap(true) {
		c.refuseInadmissible()
		for op := range c.disowned {
			c.forsake(op)
		}
	}
	for c.active+c.serving > 0 {
		c.drainer = new(progress.Waiter)
		c.Ledger.Waits.Begin(ledger.Endless, true)
		c.Node.Await(context.Background(), c.drainer)
		c.Ledger.Waits.End(ledger.Endless)
	}
	lull := IdleState{Changes: c.changes, Open: c.open}
	for _, rank := range ranks {
		lull.Notes += c.notes[rank]
	}
	return lull
}

// SetActive says whether a started operation is under way on this rank. A task is until it
// returns, even while it waits: it may give up, or have other goroutines.
func (op *Op) SetActive(active bool) {
	c := op.core
	if active = active && op.ticket.fund != noFund; active == op.active {
		return
	}
	op.active = active
	c.count(&c.active, active)
}

// HandOver says that a frame hands op to a rank, which accounts for it by Serve
// until it answers. Only that rank can tell whether op is under way.
func (op *Op) HandOver(rank int) {
	op.core.CountSent(rank)
	op.SetActive(false)
}

// Serve says that work for another rank has got under way here, or is so no more.
func (c *Core) Serve(underWay bool) { c.count(&c.serving, underWay) }

func (c *Core) count(counter *int, up bool) {
	c.changes++
	if up {
		*counter++
	} else if *counter--; c.active+c.serving == 0 && c.drainer != nil {
		c.Node.Signal(c.drainer)
		c.drainer = nil
	}
}

// CountSent counts a frame that no operation under way accounts for. Its receiver
// calls CountReceived.
func (c *Core) CountSent(to int) {
	c.notes[to]++
	c.changes++
}

// CountReceived undoes the sender's CountSent.
func (c *Core) CountReceived(from int) {
	c.notes[from]--
	c.changes++
}
