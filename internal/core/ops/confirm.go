package ops

import (
	"slices"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
)

// A verdict that separates two ranks makes each close its end of their link. Some operations still cannot finish until
// another rank confirms that it has closed its end too, or that its threads, NIC and GPUs have stopped using the
// memory. These confirmations cannot use the link, so they travel with the answers to the watchdog's pings.
//
// The memory of a rank that a verdict has taken out of the job needs no confirmation, since no rank can use it again.

// Evicted reports whether a verdict has taken another rank out of this rank's job.
func (c *Core) Evicted(rank int) bool { return slices.Contains(c.evicted, rank) }

// Confirmed reports whether rank, which may be this one, has made the given confirmations about its closed link to
// peer. A rank whose process has ended counts as having made them all.
func (c *Core) Confirmed(rank, peer int, what ledger.Confirmation) bool {
	if rank == c.Node.Rank() {
		return c.Ledger.Confirmations()[peer]&what == what
	}
	return slices.Contains(c.dead, rank) || c.confirmed[rank][peer]&what == what
}

// AskToConfirm makes the watchdog ping a rank for its confirmations, until the functions of OnRecheck next run.
func (c *Core) AskToConfirm(rank int) {
	if asked := c.Ledger.Unconfirmed(); rank != c.Node.Rank() && !slices.Contains(asked, rank) {
		c.Ledger.SetUnconfirmed(snapshot.Union(asked, []int{rank}))
	}
}

// OnRecheck registers a function to run after each verdict and each new confirmation. The function must finish the
// operations that need no more confirmations, and call AskToConfirm for the others.
func (c *Core) OnRecheck(f func()) { c.onRecheck = append(c.onRecheck, f) }

// ReceiveConfirmations records the confirmations of another rank. It takes the lock.
func (c *Core) ReceiveConfirmations(rank int, confirmed ledger.Confirmations) {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	c.confirmed[rank] = c.confirmed[rank].With(confirmed)
	c.recheck()
}

func (c *Core) recheck() {
	c.Ledger.SetUnconfirmed(nil)
	for _, f := range c.onRecheck {
		f()
	}
}
