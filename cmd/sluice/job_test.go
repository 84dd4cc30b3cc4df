package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// A job is a run of "sluice run" whose ranks print their process IDs, so that a test can signal them.
type job struct {
	*invocation
	stdin io.WriteCloser
	lines *bufio.Reader
	tmp   string
	ranks []int // Their process IDs.
	// pidfds holds a pidfd for each rank and each of the launcher's helper processes. A signal sent through a pidfd
	// cannot reach an unrelated process that has reused the ID.
	pidfds map[int]int
}

// startJob runs one of rankPrograms.
func startJob(t *testing.T, ranks, nodes int, program string) *job {
	t.Helper()
	return sluice(t, fmt.Sprintf("run -n %d -nodes %d -- SELF %s", ranks, nodes, program)).asJob(ranks)
}

// asJob starts the command, and returns once every rank has announced itself.
func (c *invocation) asJob(ranks int) *job {
	t := c.t
	t.Helper()
	j := &job{invocation: c, tmp: t.TempDir(), ranks: make([]int, ranks), pidfds: map[int]int{}}
	j.with("TMPDIR=" + j.tmp)
	var err error
	j.stdin, err = j.StdinPipe()
	testenv.Check(t, err)
	j.Stdout = nil
	stdout, err := j.StdoutPipe()
	testenv.Check(t, err)
	j.lines = bufio.NewReader(stdout)
	j.start()

	for range ranks {
		announced := find(t, j.line(), `^rank (\d+) is process (\d+)$`)
		pid := number(t, announced[1])
		j.ranks[number(t, announced[0])] = pid
		j.track(pid)
	}
	return j
}

// track opens a pidfd for a process, and for each of its ancestors below the command.
func (j *job) track(pid int) {
	j.t.Helper()
	if _, known := j.pidfds[pid]; known || pid == j.Process.Pid {
		return
	}
	p, alive := proc.Read(pid)
	if !alive {
		j.t.Fatalf("process %d has gone", pid)
	}
	// Track the parent first, so that the test only ever kills descendants of the command.
	j.track(p.Parent)
	fd, err := unix.PidfdOpen(pid, 0)
	testenv.Check(j.t, err)
	j.pidfds[pid] = fd
	j.t.Cleanup(func() {
		_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) // It is gone, unless the test failed.
		testenv.Check(j.t, unix.Close(fd))
	})
}

func (j *job) line() string {
	j.t.Helper()
	line, err := j.lines.ReadString('\n')
	if err != nil {
		exit := j.Wait()
		j.t.Fatalf("reading the job's output: %v; it ended with %v\n%s", err, exit, &j.stderr)
	}
	return strings.TrimSuffix(line, "\n")
}

func (j *job) expect(want string) {
	j.t.Helper()
	if got := j.line(); got != want {
		j.t.Fatalf("the job printed %q, want %q", got, want)
	}
}

// untilStderr waits until the job's standard error satisfies wanted.
func (j *job) untilStderr(wanted func(stderr string) bool) {
	j.t.Helper()
	if !testenv.Within(tooLong, func() bool { return wanted(j.stderr.String()) }) {
		j.t.Fatalf("the job did not print what was awaited, but:\n%s", &j.stderr)
	}
}

func (j *job) awaitStderr(words string) {
	j.t.Helper()
	j.untilStderr(func(stderr string) bool { return strings.Contains(stderr, words) })
}

// awaitWarning waits for a warning that a rank does not answer, and returns it. It ignores warnings that have cleared.
func (j *job) awaitWarning(rank int) (warning string) {
	j.t.Helper()
	j.untilStderr(func(stderr string) bool {
		warning = standingWarning(stderr, rank)
		return warning != ""
	})
	return warning
}

func (j *job) signal(rank int, sig unix.Signal) {
	j.t.Helper()
	testenv.Check(j.t, unix.PidfdSendSignal(j.pidfds[j.ranks[rank]], sig, nil, 0))
}

// stop returns once every thread of a rank has stopped. It polls, since the kernel
// announces that only to the parent.
func (j *job) stop(rank int) {
	j.t.Helper()
	j.signal(rank, unix.SIGSTOP)
	if !testenv.Within(tooLong, func() bool { return j.isStopped(rank) }) {
		j.t.Fatalf("rank %d did not stop", rank)
	}
}

func (j *job) isStopped(rank int) bool {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", j.ranks[rank]))
	testenv.Check(j.t, err)
	for _, thread := range threads {
		// A thread that has just ended will not be listed at the next poll.
		if p, _ := proc.Read(number(j.t, filepath.Base(thread))); p.State != proc.Stopped {
			return false
		}
	}
	return true
}

// ends waits for the job, and checks its exit status and that it left no process or temporary file behind.
func (j *job) ends(status int) (stderr string) {
	j.t.Helper()
	_, stderr = j.exits(status)
	for pid, fd := range j.pidfds {
		if err := unix.PidfdSendSignal(fd, 0, nil, 0); !errors.Is(err, unix.ESRCH) {
			j.t.Errorf("process %d was left behind (%v); the ranks were %v", pid, err, j.ranks)
		}
	}
	if files, err := fs.Glob(os.DirFS(j.tmp), "*"); err != nil || len(files) > 0 {
		j.t.Errorf("temporary files were left behind: %v, %v", files, err)
	}
	return stderr
}
