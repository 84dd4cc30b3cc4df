package detect

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// node puts the nodes on three ranks, in the order of their numbers.
func node(n int) snapshot.Ref { return snapshot.Ref{Rank: min(n/2, 2), Number: uint64(n)} }

// walk returns the edges from each node to the next.
func walk(nodes ...int) (edges []snapshot.Edge) {
	for i := 1; i < len(nodes); i++ {
		edges = append(edges, snapshot.Edge{From: node(nodes[i-1]), To: node(nodes[i])})
	}
	return edges
}

func graphOf(walks ...[]snapshot.Edge) snapshot.Graph {
	g := snapshot.Graph{}
	for _, e := range slices.Concat(walks...) {
		g.Add(e)
	}
	return g
}

func TestDeadlockNeedsAWitnessOfEveryEdge(t *testing.T) {
	cycle := walk(0, 1, 0)
	requested := watchdog.Operation{Kind: "task", Number: 1, Wait: watchdog.WaitPeer, Peer: 2, Task: &watchdog.Task{Name: "solve", Rank: 2}}
	running := requested
	running.Rank, running.Wait = 2, watchdog.WaitEvent
	requester := snapshot.Snapshot{Pending: []watchdog.Operation{{Kind: "merge", Wait: watchdog.WaitPrecondition}, requested}, Edges: cycle[:1]}
	compose := func(others ...snapshot.Snapshot) *watchdog.Report {
		return Compose(snapshot.Finding{Cause: watchdog.Deadlock, Cycle: cycle, CycleLength: 2}, 3, append(others, requester))
	}

	r := compose(snapshot.Snapshot{Rank: 2, Pending: []watchdog.Operation{running}, Edges: cycle[1:]})
	wantReport(t, r, watchdog.Deadlock, []int{0, 2}, "     merge 0:0\n    -> task 0:1 solve on rank 2\n    -> merge 0:0 again\n")
	if r := compose(snapshot.Snapshot{Rank: 2, Pending: []watchdog.Operation{running}}); r != nil {
		t.Errorf("with an edge that has gone:\n%v", r)
	}
	if r := compose(); r != nil {
		t.Errorf("with a rank that did not answer:\n%v", r)
	}
}
