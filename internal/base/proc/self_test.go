package proc

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// awaitsContinue reports whether a process has stopped, or has a handler for SIGCONT.
func awaitsContinue(t *testing.T, pid int) bool {
	p, alive := Read(pid)
	if !alive || p.State == Zombie {
		t.Fatal("it went on without SIGCONT")
	}
	return p.State == Stopped || p.Catches(syscall.SIGCONT)
}

func TestStopSelfWaitsForContinue(t *testing.T) {
	const childEnv = "SLUICE_TEST_CHILD"
	if os.Getenv(childEnv) != "" {
		StopSelf()
		return
	}
	for name, namespaces := range map[string]uintptr{"ordinary": 0, "process 1": syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID} {
		t.Run(name, func(t *testing.T) {
			child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^TestStopSelfWaitsForContinue$")
			child.Env, child.SysProcAttr = append(os.Environ(), childEnv+"=1"), &syscall.SysProcAttr{Cloneflags: namespaces}
			if err := child.Start(); err != nil {
				testenv.Missing(t, "this test needs namespaces: %v", err)
			}
			// The kernel announces no handler, so this polls.
			for tick := time.Tick(time.Millisecond); !awaitsContinue(t, child.Process.Pid); {
				<-tick
			}
			if err := child.Process.Signal(syscall.SIGCONT); err != nil {
				t.Fatal(err)
			}
			if err := child.Wait(); err != nil {
				t.Error(err)
			}
		})
	}
}
