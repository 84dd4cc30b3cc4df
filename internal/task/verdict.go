package task

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
)

// applyVerdict stops the tasks that a verdict affects. A function that is running cannot be stopped, so its event
// fails now, with an error which says that the task's memory is not yet safe to reuse.
//
// The loops may see spawns that have just finished. That is safe, because only Spawn reuses them.
func (e *Engine) applyVerdict(v *ops.Verdict) {
	self := e.node.Rank()
	e.workers.paused = true
	for rank, p := range e.peers {
		if p != nil && v.Affects(self, rank) {
			for _, t := range p.served {
				t.entry.Raise(ledger.Disowned)
				t.setServing(false)
				t.stop(v.Err)
			}
		}
	}
	affected := func(s *spawn) bool { return s.inStarted.Listed() && v.Affects(self, s.target) }
	for _, s := range e.started.Values() {
		if affected(s) {
			s.Stop(v.Err)
		}
	}
	e.node.Flush()
	for _, rank := range v.Closed {
		p := e.peer(rank)
		p.closed = true
		e.confirmIfDone(p)
		e.releaseRoom(p)
	}
	e.finishConfirmed()
	for _, s := range e.started.Values() {
		if affected(s) {
			s.GiveUp(v.Err)
			e.core.Disown(&s.Op)
		}
	}
	if v.Affects(self, self) && v.Err.Code == fault.Verdict {
		// No new task will start. Add slots, so that stuck tasks cannot keep waiting tasks from returning.
		e.workers.slots += e.workers.busy
	}
	e.workers.paused = false
	e.dispatch()
}

// confirmIfDone confirms that all of a peer's tasks have returned, if they have and a verdict has closed the link.
// The confirmation replaces the results, which cannot cross a closed link. See internal/core/ops/confirm.go.
func (e *Engine) confirmIfDone(p *peerState) {
	if p.closed && len(p.served) == 0 {
		e.core.Ledger.Confirm(p.peer.Rank(), ledger.TasksEnded)
	}
}

// finishConfirmed finishes the spawns that were sent over a closed link, once the peer has confirmed that they have
// returned or is out of the job.
func (e *Engine) finishConfirmed() {
	for rank, p := range e.peers {
		if p == nil || !p.closed || len(p.sent) == 0 {
			continue
		}
		if !e.core.Evicted(rank) && !e.core.Confirmed(rank, e.node.Rank(), ledger.TasksEnded) {
			e.core.AskToConfirm(rank)
			continue
		}
		for _, number := range slices.Sorted(maps.Keys(p.sent)) {
			s := p.sent[number]
			p.complete(s, cmp.Or(s.stopErr, e.core.RankError(rank)))
		}
	}
}
