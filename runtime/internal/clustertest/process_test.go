//go:build !race

package clustertest

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// tooLong is only ever waited out by a test that fails.
const tooLong = 2 * time.Minute

// A process has its standard output and error in one text.
type process struct {
	t     *testing.T
	cmd   *exec.Cmd
	stdin io.WriteCloser
	// wrote is nudged after each write, and ended closed after the last.
	wrote, ended chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// start passes on nothing of the user's environment but PATH, so that the tests can run
// inside a real job too.
func start(t *testing.T, env []string, name string, args ...string) *process {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	p := &process{t: t, cmd: exec.CommandContext(ctx, name, args...), wrote: make(chan struct{}, 1), ended: make(chan struct{})}
	// With one core to its name a rank does not spin, which the other tests would pay for.
	p.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=/mnt", "TMPDIR=/mnt", "CUDA_VISIBLE_DEVICES=", "GOMAXPROCS=1"}, env...)
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = p, p, time.Second
	// A job that stalls leaves its journals there.
	p.cmd.Dir = t.TempDir()
	// nsenter and unshare fork, and what they start must go too.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	p.cmd.Cancel = func() error { return syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) }
	var err error
	p.stdin, err = p.cmd.StdinPipe()
	check(t, err)
	check(t, p.cmd.Start())
	go func() {
		defer close(p.ended)
		_ = p.cmd.Wait() // The status is what counts.
	}()
	t.Cleanup(func() {
		cancel()
		<-p.ended
	})
	return p
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case p.wrote <- struct{}{}:
	default:
	}
	return p.output.Write(b)
}

func (p *process) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// await returns once the process has written some words.
func (p *process) await(words string) {
	p.t.Helper()
	deadline := time.After(tooLong)
	for over := false; !strings.Contains(p.String(), words); {
		if over {
			p.t.Fatalf("%q did not say %q:\n%.6000s", p.cmd.Args, words, p)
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
	case <-time.After(tooLong):
		p.t.Fatalf("%q does not end:\n%.6000s", p.cmd.Args, p)
	}
	return p.cmd.ProcessState.ExitCode()
}

// exits returns the output, or ends the test if the status is another.
func (p *process) exits(status int) string {
	p.t.Helper()
	if got := p.status(); got != status {
		p.t.Fatalf("%q has status %d, want %d:\n%.6000s", p.cmd.Args, got, status, p)
	}
	return p.String()
}
