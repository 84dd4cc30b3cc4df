package launch

import (
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/job/rendezvous"
)

// envRole marks a helper. Ranks do not inherit it: their environment is the plan's.
const (
	envRole        = "SLUICE_LAUNCH_ROLE"
	roleGuard      = "guard"
	roleSupervisor = "supervisor"
)

// The pipes between the front and the supervisor, which the guard passes on.
// The first two carry gob, which unlike JSON keeps arguments that are not UTF-8;
// both ends are one executable.
const (
	fdOrders = 3 + iota // A plan, then signals to forward. Its end means: kill the job now.
	fdResult            // One result, once the job's processes are gone.
	fdStdout
	fdStderr
)

// A plan is all that the supervisor needs to know.
type plan struct {
	Ranks, Nodes int
	Path         string
	Argv, Env    []string
	OneOutput    bool // Send the ranks' stderr down the stdout pipe.
	Timing       timing
}

// A result is how the job ended.
type result struct {
	Status     int
	Notes      []string // Lines for the user.
	StartError string   // Why the job did not start, if it did not.
	Usage      bool     // StartError is the user's mistake.
	Evidence   []rendezvous.Evidence
}

var intercepted atomic.Bool

// Intercept takes over, and never returns, if this process is a helper that
// [Run] started. A program that calls Run calls it first, in main or TestMain.
func Intercept() {
	var role func() error
	switch os.Getenv(envRole) {
	case roleGuard:
		role = guard
	case roleSupervisor:
		role = supervise
	default:
		intercepted.Store(true)
		return
	}
	err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	if err == nil {
		err = role()
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s%s: %v\n", notePrefix, os.Getenv(envRole), err)
		os.Exit(statusFailure)
	}
	os.Exit(0)
}

// helper prepares a helper process. Running it by way of /proc works after the
// executable has been replaced, and names the process "exe", which keeps
// `killall -9 sluice` from taking the helpers along with the front.
func helper(role string, pipes []*os.File) *exec.Cmd {
	return &exec.Cmd{
		Path:       "/proc/self/exe",
		Args:       []string{"sluice-" + role},
		Env:        append(os.Environ(), envRole+"="+role),
		ExtraFiles: pipes,
	}
}

// inheritedPipes opens fdOrders to fdStderr, and keeps them from the ranks.
func inheritedPipes() []*os.File {
	var pipes []*os.File
	for fd := fdOrders; fd <= fdStderr; fd++ {
		syscall.CloseOnExec(fd)
		pipes = append(pipes, os.NewFile(uintptr(fd), "the pipe to the launcher"))
	}
	return pipes
}

// guard runs the supervisor, and kills whatever that leaves behind.
func guard() error {
	// Signals are the supervisor's business. They are caught rather than
	// ignored, because the ranks would inherit that.
	catch(terminatingSignals()...)

	pipes := inheritedPipes()
	cmd := helper(roleSupervisor, pipes)
	cmd.Stdin, cmd.Stderr = os.Stdin, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	err := cmd.Start()
	closeAll(pipes...)
	if err != nil {
		return err
	}
	// The front learns of a failure from the result, or from there being none,
	// and of processes that cannot be killed from the supervisor.
	if cmd.Wait() != nil {
		return sweep()
	}
	return nil
}

// closeAll closes pipe ends, which have nothing to flush and so no error to report.
func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
