package proc

import (
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/testenv"
)

func TestOnlyAProcessThatCanRunIsRunnable(t *testing.T) {
	if !Runnable(os.Getpid()) {
		t.Error("this process is not, though one of its threads is asking")
	}
	child := exec.CommandContext(t.Context(), testenv.Program(t, "true"))
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	if err := unix.Waitid(unix.P_PID, child.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil); err != nil || Runnable(child.Process.Pid) {
		t.Errorf("one that has ended is: %v", err)
	}
	if err := child.Wait(); err != nil {
		t.Error(err)
	}
}
