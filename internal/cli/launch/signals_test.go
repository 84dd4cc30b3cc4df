package launch

import (
	"context"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func isStopped(p proc.Process) bool {
	now, _ := proc.Read(p.PID)
	return now.State == proc.Stopped
}

func allStopped(processes []proc.Process) bool {
	return !slices.ContainsFunc(processes, func(p proc.Process) bool { return !isStopped(p) })
}

// The signal kills the wrapper at once, and the program under it still has time to handle the signal.
func TestTerminatingSignalsReachProgramsUnderWrappers(t *testing.T) {
	for _, sig := range terminatingSignals() {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			l := job{Ranks: 2, Script: `ulimit -c 0; rank catch say=ready signal join; exit 1`}.start(t)
			l.expect(2, "ready")
			l.signal(sig.(syscall.Signal))
			l.expect(2, sig.String())
			l.exits(128 + int(sig.(syscall.Signal)))
		})
	}
}

func TestUserSignalsEndNothing(t *testing.T) {
	l := job{Ranks: 2, Script: `exec "$SELF" rank catch say=ready signal signal`}.start(t)
	l.expect(2, "ready")
	for _, sig := range []syscall.Signal{unix.SIGUSR1, unix.SIGUSR2} {
		l.signal(sig)
		l.expect(2, sig.String())
	}
	l.exits(0)
}

func TestRanksThatIgnoreASignalAreKilled(t *testing.T) {
	const script = `exec "$SELF" rank catch say=ready signal hang`
	t.Run("after the grace", func(t *testing.T) {
		l := job{Ranks: 2, Script: script, Timing: timing{Signal: brief}}.start(t)
		l.expect(2, "ready")
		l.signal(unix.SIGTERM)
		wantText(t, l.exits(143), "sluice run: killed ranks 0-1, which had not exited after SIGTERM\n")
	})
	t.Run("on a second one", func(t *testing.T) {
		l := job{Ranks: 2, Script: script}.start(t)
		l.expect(2, "ready")
		l.signal(unix.SIGINT)
		l.expect(2, "interrupt")
		l.signal(unix.SIGINT)
		l.exits(130)
	})
}

func TestQuicklyRepeatedSignalCountsOnce(t *testing.T) {
	l := job{Ranks: 1, Script: `exec "$SELF" rank catch say=ready signal signal`, Timing: timing{Duplicate: never}}.start(t)
	l.expect(1, "ready")
	l.signal(unix.SIGINT)
	l.expect(1, "interrupt")
	l.signal(unix.SIGINT)
	l.signal(unix.SIGUSR1)
	l.expect(1, unix.SIGUSR1.String())
	wantText(t, l.exits(130), "")
}

func TestSignalWakesStoppedRanks(t *testing.T) {
	l := job{Ranks: 2, Script: `echo ready; kill -STOP $$`}.start(t)
	l.expect(2, "ready")
	ranks := l.tree()[3:]
	eventually(t, "the ranks stop", func() bool { return allStopped(ranks) })
	l.signal(unix.SIGTERM)
	l.exits(143)
}

func TestNohup(t *testing.T) {
	nohup := testenv.Program(t, "nohup")
	l := job{Ranks: 1, Script: `kill -HUP $$; exec "$SELF" rank catch say=ready signal`}.start(t, func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args = nohup, append([]string{nohup}, cmd.Args...)
	})
	l.expect(1, "ready")
	l.signal(unix.SIGHUP)
	l.signal(unix.SIGUSR1)
	l.expect(1, unix.SIGUSR1.String())
	l.exits(0)
}

func TestSuspendAndResume(t *testing.T) {
	testenv.Program(t, "setsid")
	l := job{Ranks: 2, Script: `setsid "$SELF" rank say=ready hang & exec "$SELF" rank say=ready hang`}.start(t)
	l.expect(4, "ready")
	suspended := slices.Delete(l.tree(), 1, 3) // The helpers keep running, so that they can clean up.
	l.signal(unix.SIGTSTP)
	eventually(t, "the job stops", func() bool { return allStopped(suspended) })
	l.signal(unix.SIGCONT)
	eventually(t, "the job runs", func() bool { return !slices.ContainsFunc(suspended, isStopped) })

	allEnd := watch(t, l.tree())
	l.signal(unix.SIGTSTP)
	eventually(t, "the job stops again", func() bool { return allStopped(suspended) })
	l.signal(unix.SIGKILL)
	allEnd(tooLong)
}

func TestCancellingIsLikeSIGTERM(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stdout := writerFunc(func(b []byte) (int, error) {
		cancel()
		return len(b), nil
	})
	status, err := job{Ranks: 1, Script: `echo ready; exec sleep 1000`}.run(ctx, Config{Stdout: stdout})
	if status != 143 || err != nil {
		t.Errorf("status %d, error %v", status, err)
	}
}
