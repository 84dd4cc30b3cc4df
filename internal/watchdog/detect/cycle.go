package detect

import (
	"slices"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// explainCycle lists the operations of a deadlock, and reports whether the ranks have confirmed every edge.
func (r draft) explainCycle(f snapshot.Finding) bool {
	confirmed, paths := map[snapshot.Edge]bool{}, map[snapshot.Edge]snapshot.Path{}
	pending := map[snapshot.Ref]watchdog.Operation{}
	for _, s := range r.snapshots {
		for _, e := range s.Edges {
			confirmed[e] = true
		}
		for _, p := range s.Paths {
			paths[p.Edge] = p
		}
		for _, op := range s.Pending {
			// A task is known to its requester too, but only waits where it runs.
			if known, ok := pending[snapshot.RefOf(op)]; !ok || known.Wait == watchdog.WaitPeer {
				pending[snapshot.RefOf(op)] = op
			}
		}
	}
	r.Culprits = nil
	r.CycleLength = f.CycleLength
	for _, e := range f.Cycle {
		if !confirmed[e] {
			return false
		}
		r.CycleLength += paths[e].Length
		for _, ref := range append([]snapshot.Ref{e.From}, paths[e].Start...) {
			op, ok := pending[ref]
			if !ok {
				return false
			}
			r.Cycle = append(r.Cycle, op)
			r.blame(op.Rank)
		}
	}
	r.Cycle = first(r.Cycle, snapshot.KeptCycle)
	r.Stuck = first(slices.SortedFunc(slices.Values(r.Cycle), oldestFirst), keptOperations)
	r.Advice = []string{"no flag cures this: remove one of these dependencies from the program"}
	return len(r.Cycle) > 0
}
