package launch

import (
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/job/rendezvous"
)

func TestShutdown(t *testing.T) {
	const direct = `exec "$SELF" rank `
	const killedAfterVerdict = "sluice run: killed rank 1, which had not exited after the watchdog's verdict\n"
	const killedEvicted = "sluice run: killed rank 1, which the watchdog's verdict had taken out of the job, since the other ranks had ended\n"
	const skippedClose = " called Init and exited with status 0 without finishing Close, so work may have been lost; " +
		"every rank must call Close before it ends\n"
	for name, c := range map[string]struct {
		script         string
		timing         timing
		status         int
		stdout, stderr string
	}{
		"the first failure counts, and the others can report it": {
			script: direct + "join 1:exit=3 fate=1 exit=4",
			status: 3, stdout: "exited with status 3\n", stderr: "sluice run: rank 1 exited with status 3\n",
		},
		"death by a signal": {
			script: direct + "join 1:die fate=1",
			status: 137, stdout: "was killed by SIGKILL\n", stderr: "sluice run: rank 1 was killed by SIGKILL\n",
		},
		"a rank exits without joining": {
			script: direct + "1:exit=3 join",
			status: 3,
			stderr: "rank 1 exited with status 3 before the job had started\nsluice run: rank 1 exited with status 3\n",
		},
		"the rest get SIGTERM after a failure": {
			script: direct + "catch join 1:exit=3 signal", timing: timing{Failure: brief},
			status: 3, stdout: "terminated\n", stderr: "sluice run: rank 1 exited with status 3\n",
		},
		"and then SIGKILL": {
			script: direct + "catch join 1:exit=3 hang", timing: timing{Failure: brief, Terminate: brief},
			status: 3, stderr: "sluice run: rank 1 exited with status 3\n",
		},
		"a verdict just before a successful exit": {
			script: direct + "join 0:verdict=1", status: 70,
		},
		"ranks that exit on a verdict are not blamed": {
			script: direct + "join fatal=1 exit=70", status: 70,
		},
		"a verdict outranks the failure behind it": {
			script: direct + "join 1:die fate=1 fatal=1 exit=70",
			status: 70, stdout: "was killed by SIGKILL\n", stderr: "sluice run: rank 1 was killed by SIGKILL\n",
		},
		"a fatal verdict ends ranks that hang": {
			script: direct + "join=outlives 1:fate=0 1:fatal=0 1:hang", timing: timing{Verdict: brief},
			status: 70, stdout: "exited with status 0\n", stderr: killedAfterVerdict,
		},
		"stopped ranks are not waited for": {
			script: direct + "join 1:stop fatal=1 exit=70", status: 70, stderr: killedAfterVerdict,
		},
		"nor are stopped programs under wrappers": {
			script: "rank join 1:stop fatal=1 exit=70; exit $?", status: 70, stderr: killedAfterVerdict,
		},
		"a culprit that is left alone is killed": {
			script: direct + "join=outlives 1:hang verdict=1", timing: timing{Evicted: brief},
			status: 70, stderr: killedEvicted,
		},
		"at once if it is stopped": {
			script: direct + "join=outlives 1:stop verdict=1", status: 70, stderr: killedEvicted,
		},
		"whatever status the others had": {
			script: direct + "join=outlives 1:hang verdict=1 exit=3", timing: timing{Evicted: brief},
			status: 70, stderr: "sluice run: rank 0 exited with status 3\n" + killedEvicted,
		},
		"ranks that close have succeeded": {script: direct + "init close"},
		"a rank that skips Close has failed": {
			script: direct + "init 0:close", status: 1, stderr: "sluice run: rank 1" + skippedClose,
		},
		"though a later program of that rank closes": {
			script: "rank init; rank init close", status: 1, stderr: "sluice run: ranks 0-1" + skippedClose,
		},
		"a rank that fails before Close keeps its status": {
			script: direct + "init 1:exit=3 close", status: 3, stderr: "sluice run: rank 1 exited with status 3\n",
		},
		"a child that keeps a dead rank's descriptors hides nothing": {
			script: direct + "init 1:fork 1:die fate=1 close",
			status: 137, stdout: "was killed by SIGKILL\n", stderr: "sluice run: rank 1 was killed by SIGKILL\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stdout, stderr := job{Ranks: 2, Script: c.script, Timing: c.timing}.output(t, c.status)
			wantText(t, stdout, c.stdout)
			wantText(t, stderr, c.stderr)
		})
	}
}

func TestRankThatOutlivesItsPeersIsNotKilled(t *testing.T) {
	stdout, _ := job{
		Ranks: 3, Timing: timing{Failure: brief, Terminate: brief},
		Script: `exec "$SELF" rank 1:catch 0:join=outlives 1:join 2:join 2:exit=3 1:hang fate=1`,
	}.output(t, 3)
	wantText(t, stdout, "was killed by SIGKILL\n")
}

func TestDelayedSupervisorStillFindsTheFirstFailure(t *testing.T) {
	l := job{Ranks: 3, Script: `exec "$SELF" rank join say=ready hang`}.start(t)
	l.expect(3, "ready")
	tree := l.tree()
	supervisor, ranks := tree[2], tree[3:]
	send(supervisor.PID, unix.SIGSTOP)
	eventually(t, "the supervisor stops", func() bool { return allStopped([]proc.Process{supervisor}) })
	// The middle rank is killed first, since it is neither the first nor the last to have started.
	slices.SortFunc(ranks, func(a, b proc.Process) int { return a.PID - b.PID })
	for i, sig := range []unix.Signal{unix.SIGTERM, unix.SIGKILL, unix.SIGKILL} {
		rank := ranks[(i+1)%3]
		ended := watch(t, []proc.Process{rank})
		send(rank.PID, sig)
		ended(tooLong)
	}
	send(supervisor.PID, unix.SIGCONT)
	wantPart(t, l.exits(143), "was killed by SIGTERM")
}

func runningPolicy(ranks int) (*shutdownPolicy, time.Time) {
	p := newShutdownPolicy(ranks, defaultTiming())
	for rank := range ranks {
		p.started(rank)
	}
	return p, time.Unix(1000, 0)
}

func TestCulpritIsSafeWhileOthersRun(t *testing.T) {
	p, now := runningPolicy(2)
	report := rendezvous.JobState{Verdict: true, Ranks: []rendezvous.RankState{{}, {Culprit: true}}}
	p.update(now, report)
	if !p.deadline().IsZero() {
		t.Errorf("a deadline of %v while a rank that is not a culprit runs", p.deadline())
	}
	now = now.Add(time.Hour)
	p.ended(now, 0, 0, "")
	p.update(now, report)
	p.update(now.Add(time.Second), report)
	if got := p.deadline().Sub(now); got != 10*time.Second {
		t.Errorf("the culprit has %v", got)
	}
}

func TestKillDeadlineRestartsWithEachExitingRank(t *testing.T) {
	p, began := runningPolicy(4)
	update := func(after time.Duration, exiting int) {
		p.update(began.Add(after), rendezvous.JobState{Verdict: true, Fatal: true, Exiting: exiting, Ranks: make([]rendezvous.RankState, 4)})
	}
	update(0, 1)
	update(3*time.Second, 2)
	update(4*time.Second, 2)
	// After an interrupt, nothing postpones the deadline.
	p.interrupt(unix.SIGINT)
	update(5*time.Second, 3)
	if got, want := p.deadline().Sub(began), 3*time.Second+p.timing.Verdict; got != want {
		t.Errorf("the ranks are killed after %v, want %v", got, want)
	}
}

func TestVerdictPostponesSIGTERMUntilJournalsAreWritten(t *testing.T) {
	// The verdict comes first if a wrapper script ends later than its rank.
	for _, verdictFirst := range []bool{false, true} {
		p, began := runningPolicy(2)
		p.update(began, rendezvous.JobState{Verdict: verdictFirst, Ranks: make([]rendezvous.RankState, 2)})
		p.ended(began, 1, 3, "exited with status 3")
		for range 2 {
			p.update(began.Add(time.Second), rendezvous.JobState{Verdict: true, Ranks: make([]rendezvous.RankState, 2)})
		}
		if got, want := p.deadline().Sub(began), p.timing.Failure+rendezvous.JournalTime; got != want {
			t.Errorf("verdict first %v: SIGTERM comes after %v, want %v", verdictFirst, got, want)
		}
	}
}

func TestStatusIsThatOfSignalOrVerdictWhicheverCameFirst(t *testing.T) {
	report := rendezvous.JobState{Verdict: true, Fatal: true, Ranks: make([]rendezvous.RankState, 1)}
	p, now := runningPolicy(1)
	p.interrupt(unix.SIGINT)
	p.update(now, report)
	q, _ := runningPolicy(1)
	q.update(now, report)
	q.interrupt(unix.SIGINT)
	if signalFirst, verdictFirst := p.result().Status, q.result().Status; signalFirst != 130 || verdictFirst != 70 {
		t.Errorf("statuses %d and %d, want 130 and 70", signalFirst, verdictFirst)
	}
}

// forkSleeper forks without exec, as a C library might. The child must not enter Go's runtime.
//
//go:norace
func forkSleeper() {
	if pid, _, _ := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0); pid == 0 {
		for {
			_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, 0, 0, 0, 0, 0, 0)
		}
	}
}

func TestProgramThatOutlivesItsWrapperIsNotDead(t *testing.T) {
	// Rank 1's wrapper leaves its program behind when the test signals it.
	l := job{Ranks: 2, Script: `[ $SLUICE_RANK = 1 ] || exec "$SELF" rank join say=ready join say=again fate=1
		trap 'exit 0' USR1; "$SELF" rank catch join say=ready signal join & wait`}.start(t)
	l.expect(2, "ready")
	tree := l.tree()
	at := slices.IndexFunc(tree[3:], func(p proc.Process) bool { return p.Parent != tree[2].PID })
	program := tree[3+at]
	send(program.Parent, unix.SIGUSR1)
	eventually(t, "the wrapper is reaped", func() bool {
		_, err := os.Stat("/proc/" + strconv.Itoa(program.Parent))
		return err != nil
	})
	// A second round would fail if the rank had been announced as ended.
	send(program.PID, unix.SIGUSR2)
	var lines []string
	for range 3 {
		line, _ := l.stdout.ReadString('\n')
		lines = append(lines, line)
	}
	slices.Sort(lines)
	if want := []string{"again\n", "exited with status 0\n", unix.SIGUSR2.String() + "\n"}; !slices.Equal(lines, want) {
		t.Errorf("the ranks printed %q, want %q", lines, want)
	}
	l.exits(0)
}

func TestVerdictOnEveryRankLeavesThemTimeToHandleIt(t *testing.T) {
	p, now := runningPolicy(2)
	report := rendezvous.JobState{Verdict: true, Ranks: []rendezvous.RankState{{Culprit: true}, {Culprit: true}}}
	p.update(now, report)
	if !p.deadline().IsZero() {
		t.Errorf("a deadline of %v before any rank has ended", p.deadline())
	}
	now = now.Add(time.Hour)
	p.ended(now, 0, 0, "")
	p.update(now, report)
	if p.deadline().Sub(now) != 10*time.Second {
		t.Errorf("the last rank has %v", p.deadline().Sub(now))
	}
	// It finishes Close, and so is not stuck.
	report.Ranks[1].Culprit = false
	p.update(now, report)
	if !p.deadline().IsZero() {
		t.Errorf("a deadline of %v for a rank that has closed", p.deadline())
	}
}

func TestKillDeadlineFollowsTheLongestGrace(t *testing.T) {
	p, began := runningPolicy(3)
	ranks := []rendezvous.RankState{{Grace: 2 * time.Second}, {Grace: time.Minute}, {Grace: 5 * time.Second}}
	p.update(began, rendezvous.JobState{Verdict: true, Fatal: true, Exiting: 3, Ranks: ranks})
	if got, want := p.deadline().Sub(began), time.Minute+p.timing.Verdict; got != want {
		t.Errorf("the ranks are killed after %v, want %v", got, want)
	}
}
