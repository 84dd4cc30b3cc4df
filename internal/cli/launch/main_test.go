package launch

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/testing/testenv"
)

const (
	brief   = 50 * time.Millisecond
	never   = time.Hour
	tooLong = time.Minute // This bounds what should happen at once. Only a failing test waits so long.
)

// The test binary also serves as the helpers, the main process and a rank.
func TestMain(m *testing.M) {
	Intercept()
	if len(os.Args) > 2 {
		switch os.Args[1] {
		case "launcher":
			os.Exit(launcherMain(os.Args[2]))
		case "rank":
			os.Exit(rankMain(os.Args[2:]))
		}
	}
	// The race detector would hold each of those processes for a second at exit.
	if err := os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// A job is a shell script for each rank, which can run rankMain as `rank STEPS`.
type job struct {
	Ranks, Nodes int
	Script       string
	Timing       timing // A period that is not set never ends, so no test depends on it.
}

func (j job) run(ctx context.Context, c Config) (int, error) {
	t := j.Timing
	for _, period := range []*time.Duration{
		&t.Failure, &t.Terminate, &t.Verdict, &t.Evicted, &t.Diagnosis, &t.Signal, &t.Unfinished, &t.LongLine, &t.BlockedAfterFailure, &t.BlockedAfterSignal,
	} {
		if *period == 0 {
			*period = never
		}
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	c.Ranks, c.Nodes, c.Program = j.Ranks, j.Nodes, "sh"
	c.Args = []string{"-c", `rank() { "$SELF" rank "$@"; }; ` + j.Script}
	c.Env = append(c.Env, "SELF="+self)
	return run(ctx, c, t)
}

// output runs the job in this process, and checks its status.
func (j job) output(t *testing.T, wantStatus int) (stdout, stderr string) {
	t.Helper()
	var out, errs bytes.Buffer
	status, err := j.run(t.Context(), Config{Stdout: &out, Stderr: &errs})
	if status != wantStatus || err != nil {
		t.Errorf("status %d, error %v, want status %d\nstdout: %.500s\nstderr: %.500s", status, err, wantStatus, &out, &errs)
	}
	return out.String(), errs.String()
}

func launcherMain(encoded string) int {
	var j job
	must(json.Unmarshal([]byte(encoded), &j))
	status, err := j.run(context.Background(), Config{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr})
	must(err)
	return status
}

func must(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(99)
	}
}

// A launcher runs a job's main process as a child of the test, so that the test can signal it.
type launcher struct {
	*testing.T
	cmd    *exec.Cmd
	pipe   *os.File
	stdout *bufio.Reader
	stderr bytes.Buffer
}

func (j job) start(t *testing.T, options ...func(*exec.Cmd)) *launcher {
	t.Helper()
	encoded, errJSON := json.Marshal(j)
	self, errSelf := os.Executable()
	if err := errors.Join(errJSON, errSelf); err != nil {
		t.Fatal(err)
	}
	r, w := newPipe(t)
	defer closeAll(w)
	_ = r.SetReadDeadline(time.Now().Add(tooLong))
	ctx, cancel := context.WithTimeout(t.Context(), tooLong)
	l := &launcher{T: t, cmd: exec.CommandContext(ctx, self, "launcher", string(encoded)), pipe: r, stdout: bufio.NewReader(r)}
	l.cmd.Stdout, l.cmd.Stderr = w, &l.stderr
	for _, option := range options {
		option(l.cmd)
	}
	t.Cleanup(func() {
		cancel()
		_ = l.cmd.Wait()
	})
	if err := l.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return l
}

func withStdin(f *os.File) func(*exec.Cmd) { return func(cmd *exec.Cmd) { cmd.Stdin = f } }

func newPipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	testenv.Check(t, err)
	t.Cleanup(func() { closeAll(r, w) })
	return r, w
}

// expect reads n lines, all of which must be want.
func (l *launcher) expect(n int, want string) {
	l.Helper()
	for range n {
		if got, err := l.stdout.ReadString('\n'); got != want+"\n" {
			l.Fatalf("read %q, %v; want %q", got, err, want)
		}
	}
}

func (l *launcher) signal(sig syscall.Signal) { send(l.cmd.Process.Pid, sig) }

func (l *launcher) exits(wantStatus int) (stderr string) {
	l.Helper()
	_ = l.cmd.Wait()
	if l.cmd.ProcessState.ExitCode() != wantStatus {
		l.Errorf("%v, want status %d; stderr: %s", l.cmd.ProcessState, wantStatus, &l.stderr)
	}
	return l.stderr.String()
}

// tree lists the main process, the guard, the supervisor, and then the other processes.
func (l *launcher) tree() []proc.Process {
	return proc.Family(func(p proc.Process) bool { return p.PID == l.cmd.Process.Pid })
}

// watch returns a function that checks that the processes all exit within limit. The test's cleanup kills any that
// remain, through a pidfd, which cannot refer to another process.
func watch(t *testing.T, processes []proc.Process) (allEnd func(limit time.Duration)) {
	pidfds := map[int]int{}
	for _, p := range processes {
		if fd, err := unix.PidfdOpen(p.PID, 0); err == nil {
			pidfds[p.PID] = fd
			t.Cleanup(func() {
				_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
				_ = unix.Close(fd)
			})
		}
	}
	return func(limit time.Duration) {
		t.Helper()
		for pid, fd := range pidfds {
			if !ends(fd, limit) {
				t.Fatalf("process %d was left behind", pid)
			}
		}
	}
}

func ends(pidfd int, limit time.Duration) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(limit.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return n == 1
		}
	}
}

// eventually polls for a state of other processes that no event announces.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if !testenv.Within(tooLong, holds) {
		t.Fatalf("gave up waiting until %s", what)
	}
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %.500q, want %.500q", got, want)
	}
}

func wantPart(t *testing.T, got, part string) {
	t.Helper()
	if !strings.Contains(got, part) {
		t.Errorf("got %.500q, want it to say %q", got, part)
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }
