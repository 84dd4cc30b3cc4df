//go:build cgo

package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/launch"
	"github.com/sluice/sluice/internal/testing/oteltest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

var cFlags = flag.String("cflags", "", "more flags for gcc, such as -fsanitize=address")

const (
	// If launcherEnv is set, the test binary runs its arguments as a job. The value is "RANKS NODES".
	launcherEnv = "SLUICE_TEST_LAUNCH"
	// tooLong is a timeout that only a failing test reaches.
	tooLong = 3 * time.Minute
)

// built is the folder of the library, its header and the C tests, which all tests share.
var built string

func TestMain(m *testing.M) {
	launch.Intercept()
	if os.Getenv(launcherEnv) != "" {
		os.Exit(launchJob())
	}
	oteltest.ClearEnvironment()
	built = testenv.Must(os.MkdirTemp("", "libsluice"))
	defer func() { _ = os.RemoveAll(built) }() // A leftover temporary folder does no harm.
	m.Run()
}

func launchJob() int {
	config := launch.Config{Program: os.Args[1], Args: os.Args[2:], Stdout: os.Stdout, Stderr: os.Stderr}
	testenv.Must(fmt.Sscan(os.Getenv(launcherEnv), &config.Ranks, &config.Nodes))
	return testenv.Must(launch.Run(context.Background(), config))
}

func run(command *exec.Cmd) error {
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w\n%s", command, err, output)
	}
	return nil
}

// read reads a file from the repository's root. Unlike a file that only gcc opens, it then counts for go test's cache.
func read(path string) string { return string(testenv.Must(os.ReadFile("../../" + path))) }

var buildLibrary = sync.OnceValue(func() error {
	read("scripts/build-library")
	if err := run(exec.Command("../../scripts/build-library", built)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(built, "sluice.h"), []byte(read("include/sluice.h")), 0o600)
})

// needLibrary builds the library, once.
func needLibrary(t *testing.T) {
	t.Helper()
	if testenv.Race {
		t.Skip("this runs only separately built programs, which -race does not check")
	}
	testenv.Program(t, "go")
	testenv.Program(t, "gcc")
	testenv.Check(t, buildLibrary())
}

// compile builds a program against the library, and takes any warning for an error.
func compile(compiler, program string, args ...string) error {
	return run(exec.Command(compiler, slices.Concat(
		[]string{"-Wall", "-Wextra", "-Werror", "-g", "-I", built, "-o", program}, strings.Fields(*cFlags), args,
		[]string{"-L", built, "-Wl,-rpath," + built, "-lsluice"})...))
}

// A job is one run of a program on several ranks.
type job struct {
	ranks   int
	network string // This is "shm" or "tcp".
	env     []string
}

// exits runs the job in a new folder, and ends the test unless the job exits with the given status.
func (j job) exits(t *testing.T, status int, args ...string) (stdout, stderr string) {
	t.Helper()
	nodes := 1
	if j.network == "tcp" {
		nodes = j.ranks
	}
	ctx, cancel := context.WithTimeout(t.Context(), tooLong)
	defer cancel()
	var out, errs strings.Builder
	command := exec.CommandContext(ctx, testenv.Must(os.Executable()), args...)
	command.Dir, command.Stdout, command.Stderr = t.TempDir(), &out, &errs
	command.Env = slices.Concat(os.Environ(), []string{
		fmt.Sprintf("%s=%d %d", launcherEnv, j.ranks, nodes),
		// Neither the user's settings nor the machine's GPUs may change a result.
		"SLUICE_ARGS=-ll:interfaces lo", "CUDA_VISIBLE_DEVICES=",
		// GCC 12's LeakSanitizer can misread the thread-local storage of a library from dlopen, and crash.
		"ASAN_OPTIONS=intercept_tls_get_addr=0",
	}, j.env)
	if err := command.Run(); command.ProcessState.ExitCode() != status {
		t.Fatalf("%v, want status %d\nenvironment: %s\nstdout: %.2000s\nstderr: %.6000s", err, status, j.env, &out, &errs)
	}
	return out.String(), errs.String()
}

// onBothNetworks runs a subtest over shared memory, and another over TCP.
func onBothNetworks(t *testing.T, test func(t *testing.T, network string)) {
	for _, network := range []string{"shm", "tcp"} {
		t.Run(network, func(t *testing.T) {
			t.Parallel()
			test(t, network)
		})
	}
}
