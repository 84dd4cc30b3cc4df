package proc

import (
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestIdentityFollowsAProcessToItsEnd(t *testing.T) {
	child := exec.CommandContext(t.Context(), testenv.Program(t, "sleep"), "600")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	self, pid := Self(), child.Process.Pid
	p, _ := Read(pid)
	id := Identity{Space: self.Space, PID: pid, StartTicks: p.startTicks}
	if !self.CanSee(id) || self.CanSee(self) || self.CanSee(Identity{Space: self.Space + 1, PID: pid}) || (Identity{}).CanSee(Identity{PID: pid}) {
		t.Errorf("%+v should see only another process of its own space", self)
	}
	want := func(what string, id Identity, wantEnded bool) {
		t.Helper()
		if alive, ended := id.Check(); alive == wantEnded || ended != wantEnded {
			t.Errorf("%s: alive is %v and ended is %v", what, alive, ended)
		}
	}
	signal := func(sig unix.Signal, until int) {
		t.Helper()
		_ = child.Process.Signal(sig)
		if err := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), until|unix.WNOWAIT, nil); err != nil {
			t.Fatal(err)
		}
	}
	want("running", id, false)
	want("an earlier process with its PID", Identity{Space: id.Space, PID: pid, StartTicks: id.StartTicks - 1}, true)
	signal(unix.SIGSTOP, unix.WSTOPPED)
	want("stopped", id, false)
	Identity{Space: id.Space, PID: pid, StartTicks: id.StartTicks - 1}.Resume()
	if p, _ := Read(pid); p.State != Stopped {
		t.Error("resuming an earlier process with its PID has resumed it")
	}
	id.Resume()
	if p, _ := Read(pid); p.State == Stopped {
		t.Error("it is still stopped after Resume")
	}
	signal(unix.SIGKILL, unix.WEXITED)
	want("a zombie", id, true)
	_ = child.Wait()
	want("reaped", id, true)
}
