package engine

import (
	"cmp"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
)

// A copy that was under way when a verdict closed its link fails at once, but may need
// another rank's confirmation before its memory is safe. This file gives this rank's
// confirmations, and waits for those of the others. See internal/core/ops/confirm.go.

// A closedLink is one about which this rank still has something to confirm.
type closedLink struct {
	// served counts the copies that the peer asked for and that have not ended.
	served        int
	importsClosed bool
}

const copyConfirmations = ledger.WritesEnded | ledger.Drained | ledger.CopiesEnded

// windDown starts on the links to some ranks, whose copies have all been stopped.
func (e *Engine) windDown(ranks []int) {
	for _, rank := range ranks {
		e.closedLinks[rank] = new(closedLink)
	}
	for _, rank := range ranks {
		for c := range e.running.All {
			if c.requester != nil && c.requester.Rank() == rank {
				e.closedLinks[rank].served++
			}
		}
	}
	for _, rank := range ranks {
		l := e.closedLinks[rank]
		e.closeImports(func(key importKey) bool { return key.rank == rank }, func() {
			l.importsClosed = true
			e.confirm()
		})
	}
	e.confirm()
}

// confirm publishes what has become true of the closed links.
func (e *Engine) confirm() {
	if len(e.closedLinks) == 0 {
		return
	}
	var news ledger.Confirmation
	for rank, l := range e.closedLinks {
		var done ledger.Confirmation
		if w := e.writing.writers[rank]; w == nil || w.busyBytes == 0 {
			done |= ledger.WritesEnded
		}
		if l.importsClosed && !e.node.Peer(rank).Holding() {
			done |= ledger.Drained
		}
		if l.served == 0 {
			done |= ledger.CopiesEnded
		}
		news |= e.ledger.Confirm(rank, done)
		if done == copyConfirmations {
			delete(e.closedLinks, rank)
		}
	}
	// This rank's own requests may have waited for that.
	if news&ledger.Drained != 0 {
		e.finishConfirmed()
	}
}

// review ends what was waiting for a confirmation that has come.
func (e *Engine) review() {
	e.reviewGrants()
	e.reviewAudiences()
	e.finishConfirmed()
	// A Detach that waits looks again.
	close(e.ruled)
	e.ruled = make(chan struct{})
}

func (e *Engine) finishConfirmed() {
	for _, c := range e.running.Values() {
		if c.unconfirmed {
			c.awaitConfirmation()
		}
	}
}

// finishItem ends a copy that the link is done with. If the link closed before the peer had
// acknowledged it, its bytes may still lie in the peer's socket.
func (c *copyOp) finishItem(err *fault.Error) {
	if !c.item.InDoubt {
		c.finish(err)
		return
	}
	c.err = cmp.Or(c.err, err)
	// Only an offer lets another rank read the source.
	if c.path != region.PathIPC {
		c.from.Release()
	}
	c.awaitConfirmation()
}

// awaitConfirmation ends a failed copy with c.err, now or at a later review.
func (c *copyOp) awaitConfirmation() {
	rank, needed := c.confirmer()
	c.unconfirmed = needed
	switch {
	case needed:
		c.Entry.Raise(ledger.Disowned)
		c.engine.core.AskToConfirm(rank)
	case c.method == byRequest:
		c.finishRequest(c.err)
	default:
		c.finish(c.err)
	}
}

// confirmer returns a rank that could still touch the memory of a copy whose link has closed,
// and reports whether there is one.
func (c *copyOp) confirmer() (rank int, needed bool) {
	e, core, src, dst := c.engine, c.engine.core, c.src.rank(), c.dst.rank()
	drained := core.Confirmed(dst, src, ledger.Drained)
	if c.method != byRequest {
		return dst, !drained && (!core.Evicted(dst) || c.path == region.PathIPC)
	}
	ended := core.Confirmed(src, e.rank, ledger.CopiesEnded)
	// The source's own threads may be writing the destination.
	mapped := c.kernel == 0 && c.src.onHost() && c.dst.onHost() && !c.dst.handle.Attached() && e.mayMap(src, dst)
	switch {
	case !core.Evicted(src):
		// The source sees its copy to the end, as it would have before answering.
		return src, !ended && (dst != e.rank || mapped || !drained)
	case core.Evicted(dst):
		return dst, false
	case !drained:
		return dst, true
	}
	return src, mapped && !ended
}
