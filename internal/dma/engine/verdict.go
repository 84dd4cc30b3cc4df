package engine

import (
	"slices"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
)

// onVerdict fails the started copies that a verdict affects. It first stops whatever can be stopped. What is left is
// abandoned: its event fails now, with an error which says that the memory is not safe yet.
//
// Finishing one copy may finish or start others, so the loops run over copies of the lists, and skip what has ended.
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

	// The copier threads stop within a chunk, so their copies are not abandoned.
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
			// Its requester fails the event. The copy may never end, and no more between its ranks are accepted.
			origin.returnCredit()
			c.Entry.Raise(ledger.Disowned)
		case *piece:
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
