package watchdog

import (
	"path"
	"strings"
	"testing"
)

// wantText requires each phrase, and the absence of each that starts with "!".
func wantText(t *testing.T, r *Report, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if text, unwanted := strings.CutPrefix(phrase, "!"); strings.Contains(r.String(), text) == unwanted {
			t.Errorf("want %q in:\n%v", phrase, r)
		}
	}
}

func frames(functions ...string) (stack []Frame) {
	for _, function := range functions {
		stack = append(stack, Frame{Function: function, Site: "/src/a.go:1"})
	}
	return stack
}

func TestCallChainShowsTheApplicationsFrames(t *testing.T) {
	ours := func(function string) string { return path.Join("github.com/sluice/sluice", function) }
	for want, stack := range map[string]Stack{
		"main.a < main.b < main.c < main.d": {Frames: frames("main.a", "main.b", "main.c", "main.d", "main.e")},
		"runtime.(*Runtime).Wait < main.solve": {Frames: frames(
			ours("internal/core/ops.(*wait).block"), ours("runtime.(*Runtime).Wait"), "main.solve", ours("runtime.Register[...].func1"), ours("internal/task.(*run).execute"))},
		"runtime.(*Runtime).Close < main.main": {Frames: frames(
			ours("runtime.(*Runtime).shutDown"), ours("runtime.(*Runtime).Close.func1"), "sync.(*Once).doSlow", "sync.(*Once).Do", ours("runtime.(*Runtime).Close"), "main.main")},
		"link.(*Node).run": {Own: true, Frames: frames(ours("internal/net/link.(*Node).run"))},
	} {
		if got := strings.ReplaceAll(stack.callChain(), " (a.go:1)", ""); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestSuspectIsDescribedByWhatIsKnown(t *testing.T) {
	state := &State{Started: 9, Completed: 7, Unfinished: 2, Running: 1, ClosedAt: "/src/app.go:9"}
	for want, s := range map[string]Suspect{
		"":                       {},
		" was killed by SIGKILL": {Fate: "was killed by SIGKILL"},
		"; last heard 2.5s ago: inside Close at app.go:9, 7 of 9 copies completed, 2 operations unfinished, 1 task running": {State: state, StateAgeSeconds: 2.5},
	} {
		s.Rank, s.PID, s.Host = 3, 77, "n1"
		if got := s.describe(); got != "rank 3 (pid 77 on n1)"+want {
			t.Errorf("got %q, want it to end in %q", got, want)
		}
	}
}

// Users count a log's copies with grep, and a report lands in the same stream.
func TestCountsEscapeAGrepForCopies(t *testing.T) {
	for answered := range 3 {
		r := &Report{Cause: PeerLost, Ranks: 2, Answered: answered, Started: 5, Completed: 3, StalledSeconds: 1}
		wantText(t, r, "5 copies started, 3 completed", "! started ", "! completed ")
	}
}

func TestBacklogIsAWholeSentence(t *testing.T) {
	for want, b := range map[string]Backlog{
		"2 copies on rank 1, on the way to rank 3":         {Kind: "copy", Count: 2, Wait: WaitLink, Ranks: []int{1}, Peers: []int{3}},
		"1 collective waiting for a step from other ranks": {Kind: "collective", Count: 1, Wait: WaitMember},
		"3 tasks running": {Kind: "task", Count: 3, Wait: WaitTask},
	} {
		if got := b.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestStacksAreShownOnlyWhereTheyExplain(t *testing.T) {
	stacks := []Stack{{Goroutine: 1, Count: 3}, {Goroutine: 2, Own: true, Status: "syscall"}, {Goroutine: 3, Own: true, Status: "select"}}
	for cause, phrases := range map[Cause][]string{
		LinkStalled: {"!goroutine"},
		AppStalled:  {"goroutine 1 and 2 more", "!goroutine 2", "!goroutine 3"},
		Unknown:     {"goroutine 1", "goroutine 2 [syscall]", "!goroutine 3"},
	} {
		wantText(t, &Report{Cause: cause, Suspects: []Suspect{{Stacks: stacks}}}, phrases...)
	}
}

func TestSuspectsShareTheRoomForStacks(t *testing.T) {
	r := &Report{Cause: AppStalled}
	for rank := range shownSuspects + 1 {
		r.Suspects = append(r.Suspects, Suspect{Rank: rank, Stacks: make([]Stack, 10)})
	}
	for rank, text := range strings.Split(r.Details(), "(pid")[1:] {
		if shown := strings.Count(text, "goroutine"); shown != shownStacks/shownSuspects {
			t.Errorf("%d stacks of rank %d in:\n%v", shown, rank, r)
		}
	}
}

func TestLongListsAreCutShort(t *testing.T) {
	r := &Report{Cause: Deadlock, CycleLength: 100}
	for i := range 20 {
		r.Cycle = append(r.Cycle, Operation{Kind: "merge", Number: uint64(i)})
		r.Calls = append(r.Calls, Call{Group: WorldGroup, Name: "Barrier", Ranks: []int{i}})
	}
	wantText(t, r, "a cycle of 100 operations", "-> merge 0:7\n    -> 92 more\n    -> merge 0:0 again\n", "rank 3 called", "!rank 4 called", "and 16 more calls")
}

func TestNameRanks(t *testing.T) {
	for want, ranks := range map[string][]int{
		"rank 3": {3}, "ranks 0,2": {0, 2}, "ranks 3-7,9": {3, 4, 5, 6, 7, 9},
		"no rank": nil, "ranks 0,2,4,6,8,10,12,14-15 and 3 more": {0, 2, 4, 6, 8, 10, 12, 14, 15, 17, 18, 20},
	} {
		if got := NameRanks(ranks); got != want {
			t.Errorf("NameRanks(%v) = %q, want %q", ranks, got, want)
		}
	}
}
