package launch

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// leaveOrphans leaves a background child, and an orphan in a session of its own with
// an empty environment. Both hold the rank's pipes and ignore SIGTERM. It says
// "ready" twice.
const leaveOrphans = `trap '' TERM; sleep 1000 & (setsid env -i /bin/sh -c 'echo ready; exec sleep 1000' &); echo ready; `

func TestNothingOutlivesASuccess(t *testing.T) {
	testenv.Program(t, "setsid")
	stdin, release := newPipe(t)
	l := job{Ranks: 2, Script: leaveOrphans + `read line; exit 0`}.start(t, withStdin(stdin))
	l.expect(4, "ready")
	allEnd := watch(t, l.tree())
	closeAll(release)
	l.exits(0)
	allEnd(0)
}

func TestNothingOutlivesAKilledLauncher(t *testing.T) {
	testenv.Program(t, "setsid")
	const mainProcess, guard, supervisor = 0, 1, 2
	for name, victims := range map[string][]int{
		"main process":                {mainProcess},
		"guard":                       {guard},
		"supervisor":                  {supervisor},
		"main process and guard":      {mainProcess, guard},
		"supervisor and main process": {supervisor, mainProcess},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scratch := t.TempDir()
			l := job{Ranks: 2, Script: leaveOrphans + `wait`}.start(t, func(cmd *exec.Cmd) {
				cmd.Dir, cmd.Env = scratch, append(os.Environ(), "TMPDIR="+scratch)
				cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			})
			l.expect(4, "ready")
			tree := l.tree()
			allEnd := watch(t, tree)
			for _, victim := range victims {
				send(-tree[victim].PID, unix.SIGKILL)
			}
			if len(victims) == 1 && victims[0] != mainProcess {
				wantText(t, l.exits(1), notePrefix+helperDied+"\n")
			}
			allEnd(tooLong)
			if files, _ := os.ReadDir(scratch); len(files) > 0 {
				t.Errorf("files were left: %v", files)
			}
		})
	}
}

func TestMainProcessCleansUpIfBothHelpersDie(t *testing.T) {
	l := job{Ranks: 2, Script: `sleep 1000 & echo ready; wait`}.start(t)
	l.expect(2, "ready")
	tree := l.tree()
	allEnd := watch(t, tree)
	// The guard is stopped first, so that it cannot act on the supervisor's death.
	send(tree[1].PID, unix.SIGSTOP)
	eventually(t, "the guard stops", func() bool { return isStopped(tree[1]) })
	send(tree[2].PID, unix.SIGKILL)
	send(tree[1].PID, unix.SIGKILL)
	l.exits(1)
	allEnd(tooLong)
}
