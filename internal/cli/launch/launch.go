// Package launch starts the ranks of a job on this machine, and sees to it that
// nothing of the job outlives it.
//
// A job is a chain of processes:
//
//	front       the caller of [Run]: takes signals, writes the output
//	guard       in a session of its own: only waits for the supervisor
//	supervisor  starts, signals and reaps the ranks; runs the rendezvous.Server
//	ranks       each in a process group of its own
//
// The guard and the supervisor are the front's executable, run again, and both
// are subreapers: no descendant can leave their tree, not even by setsid. If the
// front or the guard is killed, the supervisor ends the job; if the supervisor
// is, the guard does. The front cannot do the guard's work, because being a
// subreaper would change the whole of the calling process.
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

	// Stdin is rank 0's; the others, and rank 0 if it is nil, read nothing. An
	// *os.File is handed over as it is. Anything else is copied by a goroutine
	// that ends when a Read returns, which may be after Run has.
	Stdin io.Reader

	// Stdout and Stderr get the ranks' output; nil discards it. The ranks' lines
	// are kept apart, as a merger describes. The two are written concurrently,
	// unless they are the same writer or file. After a failure or a signal, Run
	// may return while a Write that has blocked for seconds is still pending.
	Stdout, Stderr io.Writer

	// AfterVerdict, if it is set, is called once the ranks are gone, if they have told of a
	// verdict that no signal brought about. It returns lines for Stderr. A signal makes Run
	// return without waiting for it.
	AfterVerdict func([]rendezvous.Evidence) (lines []string)
}

// timing holds every period that the launcher waits, so that tests can shorten them.
type timing struct {
	Failure   time.Duration // From a rank's failure to SIGTERM for the rest.
	Terminate time.Duration // From that SIGTERM to SIGKILL.
	Verdict   time.Duration // From the last rank's promise to exit in 3 s for a verdict to SIGKILL.
	Evicted   time.Duration // From the end of the other ranks to SIGKILL for those that a verdict took out of the job.
	Diagnosis time.Duration // From SIGINT or SIGTERM until it is passed on, at most.
	Signal    time.Duration // From a terminating signal to SIGKILL.
	Echo      time.Duration // A signal repeated this soon is one signal: timeout(1) sends two.
	Linger    time.Duration // For what the last rank leaves, such as a tee that is flushing.

	Unfinished time.Duration // How long a line waits for its end before it is shown without it.
	LongLine   time.Duration // How long such a line, or an overlong one, may keep other ranks' output waiting.

	// How long one Write of output may block once the ranks are gone. After a
	// success there is no limit: the reader may be a pager.
	BlockedAfterFailure, BlockedAfterSignal time.Duration
}

func defaultTiming() timing {
	return timing{
		Failure:             5 * time.Second,
		Terminate:           2 * time.Second,
		Verdict:             3500 * time.Millisecond,
		Evicted:             10 * time.Second, // Longer than Close waits for a task that is stuck.
		Diagnosis:           2 * time.Second,
		Signal:              5 * time.Second,
		Echo:                100 * time.Millisecond,
		Linger:              100 * time.Millisecond,
		Unfinished:          200 * time.Millisecond,
		LongLine:            2 * time.Second,
		BlockedAfterFailure: 5 * time.Second,
		BlockedAfterSignal:  time.Second,
	}
}

// Run runs a job to its end, and returns the status to exit with: 0 if every
// rank succeeded; 70 if a watchdog spoke before any signal came; otherwise that
// of the first failure or signal, or 1 if a rank skipped Close. An error means that the job did not start.
//
// Run takes over the signals it forwards, so the caller should not act on them
// too. The end of ctx counts as a SIGTERM. Before it forwards that or a SIGINT to
// a job that stands still, it prints what the job is waiting for.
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
	return runFront(ctx, c, plan{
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

// checkDescriptors fails early, because a supervisor that ran out later could
// not accept the last ranks, and the job would wait for them.
func checkDescriptors(ranks int) error {
	const perRank, fixed = 4, 32 // Two pipes, a pidfd and a connection.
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
