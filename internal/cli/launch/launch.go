// Package launch implements `sluice run`. It starts the ranks of a job on this host, and makes sure that no
// process of the job outlives it. Each of these processes starts the next:
//
//	main process  calls [Run], receives signals and writes the output (mainprocess.go, copier.go)
//	guard         has its own session, and only waits for the supervisor (helper.go)
//	supervisor    starts, signals and reaps the ranks, and runs the rendezvous (supervisor.go, ranks.go)
//	ranks         each have their own process group
//
// The guard and the supervisor are the helpers. They run the same executable as the main process. Both are subreapers,
// which adopt their orphaned descendants, so no process can leave their tree, even with setsid. If the main process or
// the guard is killed, the supervisor ends the job. If the supervisor is killed, the guard ends it. The main process
// cannot be the guard, because becoming a subreaper would affect the whole program that calls Run.
//
// The supervisor also merges the ranks' output (merge.go, crash.go), decides when to kill ranks
// (shutdown.go), and explains a hang when the job is interrupted (diagnose.go).
package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/watchdog"
)

const (
	statusFailure = 1
	statusVerdict = watchdog.ExitStatus
	statusSignal  = 128 // Plus the signal's number, as a shell reports it.
)

// ErrUsage is wrapped by the errors of [Run] that the command line caused.
var ErrUsage = errors.New("cannot start the job")

// A Config describes a job.
type Config struct {
	Ranks int
	Nodes int // Groups of ranks that treat each other as separate hosts; 0 means 1.

	Program string // Looked up in PATH unless it has a slash.
	Args    []string
	Env     []string // Added to this process's environment.

	// Stdin is the standard input of rank 0. The other ranks read /dev/null, and so does rank 0 if Stdin is nil.
	Stdin *os.File

	// Stdout and Stderr receive the ranks' output, whose lines are not mixed (see merger). A nil writer discards it.
	// The two are written concurrently, unless they are the same writer or file. After a failure or a signal, Run may
	// return while a Write that has blocked for seconds is still in progress.
	Stdout, Stderr io.Writer

	// AfterVerdict, if it is set, is called after the ranks have exited, if they reported a verdict before any signal
	// arrived. It returns lines to print on Stderr. A signal makes Run return without waiting for it.
	AfterVerdict func([]rendezvous.Evidence) (lines []string)
}

// timing holds every period for which the launcher waits, so that tests can change them.
type timing struct {
	Failure   time.Duration // From a rank's failure to SIGTERM for the rest.
	Terminate time.Duration // From that SIGTERM to SIGKILL.
	Verdict   time.Duration // From the end of the ranks' -wd:grace after a fatal verdict to SIGKILL.
	Evicted   time.Duration // From the exit of the last other rank to SIGKILL for a verdict's culprits.
	Diagnosis time.Duration // The longest delay before SIGINT or SIGTERM is forwarded.
	Signal    time.Duration // From a terminating signal to SIGKILL.
	Duplicate time.Duration // A signal that repeats within this time counts once. timeout(1) sends two.
	Linger    time.Duration // How long to wait for processes that outlive the ranks, such as a tee.

	Unfinished time.Duration // How long to wait for a line's newline before showing the line without it.
	LongLine   time.Duration // How long an unfinished or overlong line may keep other ranks' output waiting.

	// These bound one blocked Write of output after the ranks have exited. There is no limit after a success, because
	// the reader may be a pager.
	BlockedAfterFailure, BlockedAfterSignal time.Duration
}

func defaultTiming() timing {
	return timing{
		Failure:             5 * time.Second,
		Terminate:           2 * time.Second,
		Verdict:             1500 * time.Millisecond,
		Evicted:             10 * time.Second, // This is longer than Close waits for a stuck task.
		Diagnosis:           2 * time.Second,
		Signal:              5 * time.Second,
		Duplicate:           100 * time.Millisecond,
		Linger:              100 * time.Millisecond,
		Unfinished:          200 * time.Millisecond,
		LongLine:            2 * time.Second,
		BlockedAfterFailure: 5 * time.Second,
		BlockedAfterSignal:  time.Second,
	}
}

// Run runs a job and returns the status to exit with. That is 0 if every rank succeeded, and 70 if the watchdog gave a
// verdict before any signal arrived. Otherwise it is the status of the first failure or signal, or 1 if a rank skipped
// Close. An error means that the job did not start.
//
// Run handles the signals that it forwards, so the caller should not also act on them. The end of ctx counts as a
// SIGTERM. Before Run forwards SIGTERM or SIGINT to a job that makes no progress, it prints what the job waits for.
func Run(ctx context.Context, c Config) (status int, err error) {
	return run(ctx, c, defaultTiming())
}

func run(ctx context.Context, c Config, t timing) (int, error) {
	if !intercepted.Load() {
		// The helpers would run main from the top, and start helpers of their own.
		return statusFailure, errors.New("launch.Run needs main or TestMain to call launch.Intercept first")
	}
	if err := checkCounts(c.Ranks, c.Nodes); err != nil {
		return statusFailure, fmt.Errorf("%w: %w", ErrUsage, err)
	}
	path, err := findProgram(c.Program)
	if err != nil {
		return statusFailure, fmt.Errorf("%w: %w", ErrUsage, err)
	}
	if err := checkDescriptors(c.Ranks); err != nil {
		return statusFailure, err
	}
	return runMainProcess(ctx, c, jobSpec{
		Ranks:     c.Ranks,
		Nodes:     c.Nodes,
		Path:      path,
		Argv:      append([]string{c.Program}, c.Args...),
		Env:       append(os.Environ(), c.Env...),
		OneOutput: sameWriter(c.Stdout, c.Stderr),
		Timing:    t,
	})
}

func checkCounts(ranks, nodes int) error {
	if ranks < 1 || ranks > rendezvous.MaxRanks {
		return fmt.Errorf("-n is %d, and must be from 1 to %d", ranks, rendezvous.MaxRanks)
	}
	if nodes < 0 || nodes > ranks {
		return fmt.Errorf("-nodes is %d, and must be from 1 to the number of ranks (%d)", nodes, ranks)
	}
	return nil
}

func findProgram(name string) (string, error) {
	if name == "" {
		return "", errors.New("no program was given")
	}
	path, err := exec.LookPath(name)
	var failed *exec.Error
	switch {
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, exec.ErrDot):
		return "", fmt.Errorf("%q is not in PATH; for a program in this directory, write ./%s", name, name)
	case errors.As(err, &failed):
		return "", fmt.Errorf("%q cannot be run: %w", name, failed.Err)
	}
	return path, err
}

// checkDescriptors checks the limit on open files in advance. A supervisor that ran out later could not accept the last
// ranks' connections, and the job would wait for them.
func checkDescriptors(ranks int) error {
	const perRank, fixed = 4, 32 // Each rank needs two pipes, a pidfd and a connection.
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return fmt.Errorf("reading the limit on open files: %w", err)
	}
	if need := uint64(perRank*ranks + fixed); need > limit.Max {
		return fmt.Errorf("%d ranks need %d open files and the hard limit is %d; raise it with `ulimit -n %d`",
			ranks, need, limit.Max, need)
	}
	return nil
}
