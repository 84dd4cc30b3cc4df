package engine

import (
	"slices"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
)

// rule fails the started copies that a ruling hits. It first stops whatever can
// be stopped. What is left is abandoned: its event fails now, and says that the
// memory is not safe yet.
//
// Finishing one copy may finish or start others, so the loops run over copies of
// the lists. No copyOp is reused meanwhile, since that takes a submit or a poll.
func (e *Engine) rule(r *ops.Verdict) {
	hit := func(c *copyOp) bool { return c.inRunning.Listed() && r.Affects(c.src.rank(), c.dst.rank()) }
	hitSeries := func(s *series) bool {
		return s.inEngine.Listed() && (r.Affects(s.src.Rank(), s.dst.Rank()) || slices.ContainsFunc(s.pieces.Values(), hit))
	}
	for _, s := range e.series.Values() {
		if hitSeries(s) {
			s.Stop(r.Err)
		}
	}
	for _, c := range e.running.Values() {
		orphaned := c.inRunning.Listed() && c.requester != nil && slices.Contains(r.Closed, c.requester.Rank())
		if hit(c) || orphaned {
			c.Stop(r.Err)
		}
	}
	for _, rank := range r.Closed {
		e.space.Drop(rank)
	}
	e.node.Flush()
	e.windDown(r.Closed)
	e.review()

	// Threads stop within a chunk, and a served copy is its requester's to fail.
	lingers := func(c *copyOp) bool { return hit(c) && c.method != byMemcpy }
	for _, c := range e.running.Values() {
		if !lingers(c) {
			continue
		}
		if r.Evicts(c.src.rank()) || r.Evicts(c.dst.rank()) {
			c.verdict = r.Err
		}
		switch {
		case c.isWhole():
			c.GiveUp(r.Err)
			e.core.Disown(&c.Op)
		case c.requester != nil:
			// It may never end, and no more like it are accepted.
			c.returnCredit()
			c.Entry.Raise(ledger.Disowned)
		default:
			c.Entry.Raise(ledger.Disowned)
		}
	}
	for _, s := range e.series.Values() {
		if slices.ContainsFunc(s.pieces.Values(), lingers) {
			s.GiveUp(r.Err)
			e.core.Disown(&s.Op)
		}
	}
	e.ruleStreams(r)
	e.devices.condemn(r, e.rank)
}
