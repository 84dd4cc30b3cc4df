package ops

import (
	"slices"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
)

// A verdict that parts two ranks makes each close its end of their link. That stops all that
// a rank can stop alone. What is left needs a word from another rank: that it has closed its
// own end too, or that its threads, NIC and GPUs have let go. Those confirmations cannot use
// the link, so they come with the answers to the watchdog's pings.
//
// The memory of a rank that a verdict has taken out of the job needs no confirmation, since
// no other rank can use it again.

// confirmations is what this rank knows of the others' ends of closed links.
type confirmations struct {
	// heard holds what each rank has confirmed.
	heard map[int]ledger.Confirmations
	// evicted holds the ranks that are out of the job. To a rank that is out, all others are.
	evicted []int
	// cuts holds the verdicts on links, between any two ranks.
	cuts      []*Verdict
	reviewers []func()
}

// Evicted reports whether a verdict has taken another rank out of this one's job.
func (c *Core) Evicted(rank int) bool { return slices.Contains(c.confirmations.evicted, rank) }

// Confirmed reports whether a rank, which may be this one, has finished something since it
// closed its link to a peer. A rank whose process has ended has finished everything.
func (c *Core) Confirmed(rank, peer int, what ledger.Confirmation) bool {
	if rank == c.Node.Rank() {
		return c.Ledger.Confirmations()[peer]&what == what
	}
	return c.IsDead(rank) || c.confirmations.heard[rank][peer]&what == what
}

// AskToConfirm has the watchdog ping a rank until the next review.
func (c *Core) AskToConfirm(rank int) {
	if asked := c.Ledger.Unconfirmed(); rank != c.Node.Rank() && !slices.Contains(asked, rank) {
		c.Ledger.SetUnconfirmed(snapshot.Union(asked, []int{rank}))
	}
}

// OnRecheck registers a function that runs after each verdict and each new confirmation. It
// ends whatever has no more need to wait, and calls AskToConfirm for the rest.
func (c *Core) OnRecheck(f func()) { c.confirmations.reviewers = append(c.confirmations.reviewers, f) }

// ReceiveConfirmations takes the confirmations of another rank. It takes the lock.
func (c *Core) ReceiveConfirmations(rank int, confirmed ledger.Confirmations) {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	if c.confirmations.heard == nil {
		c.confirmations.heard = map[int]ledger.Confirmations{}
	}
	c.confirmations.heard[rank] = c.confirmations.heard[rank].With(confirmed)
	c.Recheck()
}

// Recheck calls the functions of OnReview.
func (c *Core) Recheck() {
	c.Ledger.SetUnconfirmed(nil)
	for _, f := range c.confirmations.reviewers {
		f()
	}
}
