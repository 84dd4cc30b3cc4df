//go:build !race

package clustertest

import (
	"context"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// failureTimeout bounds every wait. Only a test that fails waits so long.
const failureTimeout = 2 * time.Minute

// A process is a running command, whose standard output and error are collected together.
type process struct {
	t     *testing.T
	cmd   *exec.Cmd
	stdin io.WriteCloser
	// wrote receives a value after each write, and ended is closed after the last one.
	wrote, ended chan struct{}
	output       testenv.Output
}

// start runs a command. It passes on only PATH from the user's environment, so that the tests can also run inside a
// real job.
func start(t *testing.T, env []string, name string, args ...string) *process {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	p := &process{t: t, cmd: exec.CommandContext(ctx, name, args...), wrote: make(chan struct{}, 1), ended: make(chan struct{})}
	// With GOMAXPROCS=1 a rank does not spin, which would slow the other tests down.
	p.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=/mnt", "TMPDIR=/mnt", "CUDA_VISIBLE_DEVICES=", "GOMAXPROCS=1"}, env...)
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = p, p, time.Second
	// A job that stalls writes its journals in this folder.
	p.cmd.Dir = t.TempDir()
	// nsenter and unshare fork, and their children must be killed too.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	p.cmd.Cancel = func() error { return syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) }
	var err error
	p.stdin, err = p.cmd.StdinPipe()
	testenv.Check(t, err)
	testenv.Check(t, p.cmd.Start())
	go func() {
		defer close(p.ended)
		_ = p.cmd.Wait() // status reports the result.
	}()
	t.Cleanup(func() {
		cancel()
		<-p.ended
	})
	return p
}

func (p *process) Write(b []byte) (int, error) {
	n, err := p.output.Write(b)
	select {
	case p.wrote <- struct{}{}:
	default:
	}
	return n, err
}

func (p *process) String() string { return p.output.String() }

// await returns once the process has written the given text.
func (p *process) await(text string) {
	p.t.Helper()
	deadline := time.After(failureTimeout)
	for over := false; !strings.Contains(p.String(), text); {
		if over {
			p.t.Fatalf("%q did not say %q:\n%.6000s", p.cmd.Args, text, p)
		}
		select {
		case <-p.wrote:
		case <-p.ended:
			over = true
		case <-deadline:
			over = true
		}
	}
}

func (p *process) status() int {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(failureTimeout):
		p.t.Fatalf("%q does not end:\n%.6000s", p.cmd.Args, p)
	}
	return p.cmd.ProcessState.ExitCode()
}

// exits waits for the process and returns its output. It ends the test if the exit status differs.
func (p *process) exits(status int) string {
	p.t.Helper()
	if got := p.status(); got != status {
		p.t.Fatalf("%q has status %d, want %d:\n%.6000s", p.cmd.Args, got, status, p)
	}
	return p.String()
}
