package task

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/core/ledger"
)

// No result crosses a link that a verdict has closed. The rank that ran the tasks confirms
// instead that all of them have returned. See internal/core/ops/confirm.go.

// confirm says so once it is true.
func (p *partner) confirm(e *Engine) {
	if p.closed && len(p.served) == 0 {
		e.core.Ledger.Confirm(p.peer.Rank(), ledger.TasksEnded)
	}
}

// review ends the tasks that were sent to a rank which has confirmed that, or is out of the job.
func (e *Engine) review() {
	for rank, p := range e.partners {
		if p == nil || !p.closed || len(p.sent) == 0 {
			continue
		}
		if !e.core.Evicted(rank) && !e.core.Confirmed(rank, e.node.Rank(), ledger.TasksEnded) {
			e.core.AskToConfirm(rank)
			continue
		}
		for _, number := range slices.Sorted(maps.Keys(p.sent)) {
			s := p.sent[number]
			p.answer(s, cmp.Or(s.stopped, e.core.LocalPairError(rank, rank)))
		}
	}
}
