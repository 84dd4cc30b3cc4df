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
	report := rendezvous.Report{Verdict: true, Ranks: []rendezvous.RankReport{{Culprit: true}, {Culprit: true}}}
	if p.hear(now, report); !p.deadline().IsZero() {
		t.Errorf("a deadline of %v before any rank has ended", p.deadline())
	}
	now = now.Add(time.Hour)
	p.ended(now, 0, 0, "")
	if p.hear(now, report); p.deadline().Sub(now) != 10*time.Second {
		t.Errorf("the last rank has %v", p.deadline().Sub(now))
	}
	// It finishes Close, and so is not stuck.
	report.Ranks[1].Culprit = false
	if p.hear(now, report); !p.deadline().IsZero() {
		t.Errorf("a deadline of %v for a rank that has closed", p.deadline())
	}
}
