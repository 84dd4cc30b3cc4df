package engine

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
)

// onVerdict fails the started copies that a verdict affects. It first stops whatever can be stopped. What is left is
// abandoned: its event fails now, with an error which says that the memory is not safe yet.
//
// Finishing one copy may finish or start others, so the loops run over clones of the lists, and skip what has ended.
// Nothing in those lists is reused meanwhile, since that takes a submit or a poll.
func (e *Engine) onVerdict(v *ops.Verdict) {
	affected := func(c *activeCopy) bool { return c.inActive.Listed() && v.Affects(c.Src.Rank(), c.Dst.Rank()) }
	for _, s := range e.series.Values() {
		if s.inEngine.Listed() && (v.Affects(s.src.Rank(), s.dst.Rank()) || slices.ContainsFunc(s.pieces.Values(), affected)) {
			s.Stop(v.Err)
		}
	}
	for _, c := range e.active.Values() {
		served, isServed := c.origin.(*servedCopy)
		if affected(c) || isServed && c.inActive.Listed() && slices.Contains(v.Closed, served.requester.Rank()) {
			c.stop(v.Err)
		}
	}
	for _, rank := range v.Closed {
		e.Space.Drop(rank)
	}
	e.Node.Flush()
	e.startConfirming(v.Closed)
	e.recheck()

	// The copier threads stop after their current chunk, so their copies are not abandoned.
	stuck := func(c *activeCopy) bool { return affected(c) && !memcpyPaths.has(c.Path) }
	for _, c := range e.active.Values() {
		if !stuck(c) {
			continue
		}
		if v.Evicts(c.Src.Rank()) || v.Evicts(c.Dst.Rank()) {
			c.verdict = v.Err
		}
		switch origin := c.origin.(type) {
		case *requestedCopy:
			origin.GiveUp(v.Err)
			e.Core.Disown(&origin.Op)
		case *servedCopy:
			// Its requester fails the event. The copy may never end, but no new copy between its ranks is accepted.
			origin.returnCredit()
			c.Entry.Raise(ledger.Disowned)
		case *piece, *Part:
			c.Entry.Raise(ledger.Disowned)
		}
	}
	for _, s := range e.series.Values() {
		if slices.ContainsFunc(s.pieces.Values(), stuck) {
			s.GiveUp(v.Err)
			e.Core.Disown(&s.Op)
		}
	}
	if v.Affects(e.Rank, e.Rank) {
		for _, w := range e.streamWaits.Values() {
			w.GiveUp(v.Err)
			e.Core.Disown(&w.Op)
		}
	}
	e.gpus.fail(v, e.Rank)
}

// A copy that was under way when a verdict closed its link fails at once, but its memory may not be safe until another
// rank has confirmed that it has stopped. The rest of this file gives this rank's confirmations, and waits for those of
// the others.
// See internal/core/ops/confirm.go.

// A closedLink is a closed link for which this rank has not yet given all its confirmations.
type closedLink struct {
	// served counts the unfinished copies that the peer has requested.
	served        int
	importsClosed bool
}

const copyConfirmations = ledger.WritesEnded | ledger.Drained | ledger.CopiesEnded

// startConfirming starts to track the links to some ranks. All their copies must have been stopped.
func (e *Engine) startConfirming(ranks []int) {
	for _, rank := range ranks {
		e.closedLinks[rank] = new(closedLink)
	}
	for c := range e.active.All {
		if s, ok := c.origin.(*servedCopy); ok && slices.Contains(ranks, s.requester.Rank()) {
			e.closedLinks[s.requester.Rank()].served++
		}
	}
	for _, rank := range ranks {
		l := e.closedLinks[rank]
		e.ipc.CloseImports(func(owner int, _ uint64) bool { return owner == rank }, func() {
			l.importsClosed = true
			e.confirm()
		})
	}
	e.confirm()
}

// confirm records in the ledger each confirmation that this rank can now give for a closed link.
func (e *Engine) confirm() {
	var added ledger.Confirmation
	for rank, l := range e.closedLinks {
		var done ledger.Confirmation
		if !e.rdma.Writing(rank) {
			done |= ledger.WritesEnded
		}
		if l.importsClosed && !e.Node.Peer(rank).DelaysAck() && !e.rdma.Granting(rank) {
			done |= ledger.Drained
		}
		if l.served == 0 && e.jobs == 0 {
			done |= ledger.CopiesEnded
		}
		added |= e.Ledger.Confirm(rank, done)
		if done == copyConfirmations {
			delete(e.closedLinks, rank)
		}
	}
	// This rank's own requests may have been waiting for this rank's Drained.
	if added&ledger.Drained != 0 {
		e.finishConfirmed()
	}
	if added != 0 {
		e.notifyConfirmed()
	}
}

// recheck ends whatever was waiting for a confirmation that has come.
func (e *Engine) recheck() {
	e.rdma.Recheck()
	e.ipc.Recheck()
	e.finishConfirmed()
	e.notifyConfirmed()
	close(e.rechecked)
	e.rechecked = make(chan struct{})
}

func (e *Engine) finishConfirmed() {
	for _, c := range e.active.Values() {
		if c.unconfirmed {
			c.finishIfConfirmed()
		}
	}
}

// FinishInDoubt implements datapath.Owner.
func (c *activeCopy) FinishInDoubt(err *fault.Error) {
	c.Err = cmp.Or(c.Err, err)
	// Only CUDA IPC lets another rank read the source.
	if c.Path != region.PathIPC {
		c.From.Release()
	}
	c.finishIfConfirmed()
}

// finishIfConfirmed ends a failed copy with c.Err, unless it still needs a confirmation. In that case it asks for one.
func (c *activeCopy) finishIfConfirmed() {
	rank, needed := c.confirmer()
	c.unconfirmed = needed
	switch {
	case needed:
		c.Entry.Raise(ledger.Disowned)
		c.engine.Core.AskToConfirm(rank)
	case c.Path == askSource:
		c.request.finish(c.Err)
	default:
		c.Finish(c.Err)
	}
}

// confirmer returns a rank that could still access the memory of a copy whose link has closed, if there is one.
func (c *activeCopy) confirmer() (rank int, needed bool) {
	e, core, src, dst := c.engine, c.engine.Core, c.Src.Rank(), c.Dst.Rank()
	drained := core.Confirmed(dst, src, ledger.Drained)
	if c.Path != askSource {
		return dst, !drained && (!core.Evicted(dst) || c.Path == region.PathIPC)
	}
	ended := core.Confirmed(src, e.Rank, ledger.CopiesEnded)
	// The source's own threads may be writing the destination.
	mapped := c.Kernel == 0 && !c.InvolvesGPU() && !c.Dst.Handle.Attached() && e.config.MayShareMemory(src, dst)
	switch {
	case !core.Evicted(src):
		// The source waits for its copy to end before it confirms, as it would have before sending a Done.
		return src, !ended && (dst != e.Rank || mapped || !drained)
	case core.Evicted(dst):
		return dst, false
	case !drained:
		return dst, true
	}
	return src, mapped && !ended
}
