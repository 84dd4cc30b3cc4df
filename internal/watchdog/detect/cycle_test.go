package detect

import (
	"testing"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

func TestDeadlockNeedsEveryEdgeConfirmed(t *testing.T) {
	merge, task := snapshot.Ref{Number: 0}, snapshot.Ref{Number: 1}
	cycle := []snapshot.Edge{{From: merge, To: task}, {From: task, To: merge}}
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
