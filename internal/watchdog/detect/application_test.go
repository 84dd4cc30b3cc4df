package detect

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// wantReport requires each phrase in the report, and the absence of each that starts with "!".
func wantReport(t *testing.T, r *watchdog.Report, cause watchdog.Cause, culprits []int, phrases ...string) {
	t.Helper()
	if r == nil || r.Cause != cause || !slices.Equal(r.Culprits, culprits) {
		t.Fatalf("want %s of %v, got:\n%v", cause, culprits, r)
	}
	for _, phrase := range phrases {
		if words, banned := strings.CutPrefix(phrase, "!"); strings.Contains(r.String(), words) == banned {
			t.Errorf("want %q in:\n%v", phrase, r)
		}
	}
}

// stillJob returns the snapshots of ranks that have had these operations, and no progress, for a minute.
func stillJob(ranks ...[]watchdog.Operation) (snapshots []snapshot.Snapshot) {
	for rank, ops := range ranks {
		s := snapshot.Snapshot{Rank: rank, Still: time.Minute, State: watchdog.State{Unfinished: len(ops)}}
		for i, op := range ops {
			op.Rank, op.Requester, op.Number = rank, rank, uint64(i+1)
			s.Pending = append(s.Pending, op)
		}
		snapshots = append(snapshots, s)
	}
	return snapshots
}

func inCall(name, group string) []watchdog.Operation {
	return []watchdog.Operation{{Kind: "collective", Label: name, Group: group, Site: "/src/app.go:7", Wait: watchdog.WaitMember}}
}

func TestMismatchBlamesTheMinority(t *testing.T) {
	barrier, gather := inCall("Barrier", watchdog.WorldGroup), inCall("AllGather", watchdog.WorldGroup)
	compose := func(group string, snapshots []snapshot.Snapshot) *watchdog.Report {
		return Compose(snapshot.Finding{Cause: watchdog.CollectiveMismatch, Culprits: []int{0, 1}, Group: group, Evidence: "as found"}, len(snapshots), snapshots)
	}
	wantReport(t, compose(watchdog.WorldGroup, stillJob(gather, barrier, barrier, nil)), watchdog.CollectiveMismatch, []int{0},
		"  ranks 1-2 called Barrier at app.go:7; absent: rank 3\n  rank 0 called AllGather at app.go:7\n", "!as found", "!had failed")
	wantReport(t, compose(watchdog.WorldGroup, stillJob(gather, barrier, barrier, gather)), watchdog.CollectiveMismatch, []int{0, 1, 2, 3})
	wantReport(t, compose(watchdog.WorldGroup, stillJob(barrier, nil, barrier)), watchdog.CollectiveMismatch, []int{0, 1}, "as found")

	closing := stillJob(barrier, barrier, nil)
	closing[2].ClosedAt = "/src/app.go:9"
	wantReport(t, compose(watchdog.WorldGroup, closing), watchdog.CollectiveMismatch, []int{2}, "rank 2 called Close at app.go:9", "had failed")

	pair := stillJob(inCall("Barrier", "pair"), nil, inCall("AllGather", "pair"), barrier)
	pair[0].Members, pair[1].ClosedAt = map[string][]int{"pair": {0, 2}}, "/src/app.go:9"
	wantReport(t, compose("pair", pair), watchdog.CollectiveMismatch, []int{0, 2}, "app.go:7 in pair\n", "!absent", "!called Close")
}

var (
	untriggered = []watchdog.Operation{{Kind: "user event", Label: "gate", Wait: watchdog.WaitTrigger}}
	endless     = []watchdog.Operation{{Kind: "task", Wait: watchdog.WaitTask, Task: &watchdog.Task{Name: "solve", Rank: 1, Goroutine: 9}}}
	blocked     = []watchdog.Operation{{Kind: "merge", Wait: watchdog.WaitPrecondition, AgeSeconds: 99}}
)

func standstillOf(snapshots []snapshot.Snapshot) *watchdog.Report {
	return Compose(snapshot.Finding{Cause: watchdog.AppStalled, Stalled: time.Minute}, len(snapshots), snapshots)
}

func TestStandstillBlamesItsRoots(t *testing.T) {
	barrier := inCall("Barrier", watchdog.WorldGroup)
	wantReport(t, standstillOf(stillJob(blocked, untriggered)), watchdog.AppStalled, []int{1},
		`oldest stuck: user event 1:1 "gate"`, "also stuck: merge 0:1", "trigger or cancel", "!has not returned")
	wantReport(t, standstillOf(stillJob(barrier, nil, barrier)), watchdog.AppStalled, []int{1}, "absent: rank 1", "still lacks rank 1")
	// Rank 0 is absent only because it waits for the task, so the advice leaves it out.
	wantReport(t, standstillOf(stillJob(blocked, endless, barrier, nil)), watchdog.AppStalled, []int{1, 3},
		"absent: ranks 0-1,3", "has not returned", "still lacks ranks 1,3:")
	wantReport(t, standstillOf(stillJob(barrier, blocked)), watchdog.AppStalled, []int{1})
	wantReport(t, standstillOf(stillJob(nil, blocked)), watchdog.Unknown, []int{1}, "no task is running", "freeze")

	relayed := stillJob(untriggered, untriggered)
	relayed[1].Bound = []snapshot.Ref{{Rank: 0, Number: 1}}
	wantReport(t, standstillOf(relayed), watchdog.AppStalled, []int{1})
}

func TestNoStandstillUnlessAllRanksAreStillAndOneWaits(t *testing.T) {
	moving := stillJob(untriggered, nil)
	moving[1].Still -= time.Millisecond
	for name, snapshots := range map[string][]snapshot.Snapshot{"moving": moving, "idle": stillJob(nil, nil)} {
		if r := standstillOf(snapshots); r != nil {
			t.Errorf("a job that is %s got the report:\n%v", name, r)
		}
	}
}

func TestStackOfTheNamedTaskComesFirst(t *testing.T) {
	for waits, advice := range map[bool]string{true: "without passing its context", false: "!without passing its context"} {
		r := standstillOf(stillJob(nil, endless))
		AddStacks(r, 0, []watchdog.Stack{{Goroutine: 5}})
		AddStacks(r, 1, []watchdog.Stack{{Goroutine: 1, Status: "select", Waits: true}, {Goroutine: 9, Status: "sleep", Waits: waits}})
		wantReport(t, r, watchdog.AppStalled, []int{1}, "    task 1:1 solve [sleep]: \n    goroutine 1 [select]", "!goroutine 5", advice)
	}
}
