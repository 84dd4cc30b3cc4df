package detect

import (
	"slices"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// explainCycle reports whether every edge of the finding still stands.
func (r draft) explainCycle(f snapshot.Finding, snapshots []snapshot.Snapshot) bool {
	vouched, paths, pending := map[snapshot.Edge]bool{}, map[snapshot.Edge]snapshot.Path{}, map[snapshot.Ref]watchdog.Operation{}
	for _, s := range snapshots {
		for _, e := range s.Edges {
			vouched[e] = true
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
	r.Culprits, r.CycleLength = nil, f.CycleLength
	for _, e := range f.Cycle {
		op, ok := pending[e.From]
		if !ok || !vouched[e] {
			return false
		}
		r.Cycle, r.Culprits = append(r.Cycle, op), snapshot.Union(r.Culprits, []int{op.Rank})
		r.CycleLength += paths[e].Length
		for _, between := range paths[e].Start {
			if op, ok = pending[between]; !ok {
				return false
			}
			r.Cycle, r.Culprits = append(r.Cycle, op), snapshot.Union(r.Culprits, []int{op.Rank})
		}
	}
	r.Cycle = first(r.Cycle, snapshot.KeptCycle)
	r.Stuck = first(slices.SortedFunc(slices.Values(r.Cycle), oldestFirst), keptOperations)
	r.Advice = []string{"no flag cures this: remove one of these dependencies from the program"}
	return len(r.Cycle) > 0
}
