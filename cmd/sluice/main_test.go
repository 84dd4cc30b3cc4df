package main

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/history"
	"github.com/sluice/sluice/internal/cli/launch"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/oteltest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

const (
	// If childEnv is set, the test binary runs as the sluice command, or as one of rankPrograms.
	childEnv = "SLUICE_TEST_CHILD"
	// If realTimeoutsEnv is set, the command keeps its real timeouts for the history and the journals. Otherwise the
	// tests lengthen them, so that a busy machine is not mistaken for a disk that hangs.
	realTimeoutsEnv = "SLUICE_TEST_REAL_TIMEOUTS"
	// tooLong is a timeout that only a failing test reaches. Under the race detector on a busy machine, a demo takes
	// most of a minute.
	tooLong = 3 * time.Minute
)

func TestMain(m *testing.M) {
	launch.Intercept()
	history.Intercept()
	if os.Getenv(childEnv) == "" {
		oteltest.ClearEnvironment()
		testenv.Parallel(4)
		os.Exit(m.Run())
	}
	if len(os.Args) > 1 && rankPrograms[os.Args[1]] != nil {
		os.Exit(rankMain(rankPrograms[os.Args[1]]))
	}
	if os.Getenv(realTimeoutsEnv) == "" {
		historyWait, journalWait, history.DefaultPatience = tooLong, tooLong, tooLong
	}
	main()
}

func self(t *testing.T) string {
	t.Helper()
	path, err := os.Executable()
	testenv.Check(t, err)
	return path
}

// An invocation is one run of the command. Its standard output may be read once it has exited.
type invocation struct {
	*exec.Cmd
	t      *testing.T
	stdout bytes.Buffer
	stderr testenv.Output
}

// sluice prepares a command line. The word SELF in it stands for the test binary,
// and the arguments in whole are not split at spaces.
func sluice(t *testing.T, line string, whole ...string) *invocation {
	t.Helper()
	args := append(strings.Fields(line), whole...)
	for i, arg := range args {
		if arg == "SELF" {
			args[i] = self(t)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), tooLong)
	c := &invocation{Cmd: exec.CommandContext(ctx, self(t), args...), t: t}
	c.Stdout, c.Stderr = &c.stdout, &c.stderr
	// A job that stalls leaves its journals there.
	c.Dir = t.TempDir()
	c.Env = append(os.Environ(), childEnv+"=1",
		// Neither the user's settings nor the machine's GPUs may change a result.
		"SLUICE_ARGS=", "CUDA_VISIBLE_DEVICES=",
		// Each command has a history of its own, unless the test gives -store.
		"XDG_STATE_HOME="+t.TempDir(),
		// The race detector would hold each process for a second at exit.
		"GORACE="+os.Getenv("GORACE")+" atexit_sleep_ms=0")
	t.Cleanup(func() {
		cancel()
		_ = c.Wait() // It has been called already, unless the test failed.
	})
	return c
}

func (c *invocation) with(env ...string) *invocation {
	c.Env = append(c.Env, env...)
	return c
}

// under makes another program, such as prlimit, exec the command in the same process.
func (c *invocation) under(program string, args ...string) *invocation {
	c.t.Helper()
	c.Path, c.Args = testenv.Program(c.t, program), slices.Concat([]string{program}, args, c.Args)
	return c
}

// standIn returns the environment that gives every rank the stand-in driver.
func standIn(t *testing.T) []string {
	t.Helper()
	return []string{"LD_LIBRARY_PATH=" + filepath.Dir(gputest.Library(t)), gputest.GPUsEnv + "=2"}
}

func (c *invocation) start() {
	c.t.Helper()
	if err := c.Start(); err != nil {
		c.t.Fatal(err)
	}
}

// exits starts the command if it has not been started, waits for it, and ends the test unless it has the given status.
func (c *invocation) exits(status int) (stdout, stderr string) {
	c.t.Helper()
	if c.Process == nil {
		c.start()
	}
	if err := c.Wait(); c.ProcessState.ExitCode() != status {
		c.t.Fatalf("sluice %s: %v (%v), want status %d\nstdout: %.2000s\nstderr: %.4000s",
			strings.Join(c.Args[1:], " "), c.ProcessState, err, status, &c.stdout, &c.stderr)
	}
	return c.stdout.String(), c.stderr.String()
}

// succeeds requires exit status 0 and nothing on standard error.
func (c *invocation) succeeds() (stdout string) {
	c.t.Helper()
	stdout, stderr := c.exits(0)
	if stderr != "" {
		c.t.Errorf("standard error has: %.4000s", stderr)
	}
	return stdout
}

// decode parses text, which must be exactly one JSON value.
func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in %.2000q", err, text)
	}
	return v
}

// find requires exactly one match of pattern in text, and returns its groups. ^ and $ match at the ends of each line.
func find(t *testing.T, text, pattern string) []string {
	t.Helper()
	matches := regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(text, -1)
	if len(matches) != 1 {
		t.Fatalf("%d matches of `%s`, want 1, in:\n%.4000s", len(matches), pattern, text)
	}
	return matches[0][1:]
}

func until(t *testing.T, done func() bool) {
	t.Helper()
	if !testenv.Within(tooLong, done) {
		t.Fatal("the awaited condition did not become true")
	}
}

func number(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(text)
	testenv.Check(t, err)
	return n
}
