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

// envRole tells a helper its role. Ranks do not inherit it, because their environment comes from the jobSpec.
const (
	envRole        = "SLUICE_LAUNCH_ROLE"
	roleGuard      = "guard"
	roleSupervisor = "supervisor"
)

// These are the pipes between the main process and the supervisor, which the guard passes on. The first two carry gob,
// which unlike JSON preserves arguments that are not UTF-8. Both ends run the same executable.
const (
	fdCommands = 3 + iota // A jobSpec, then signals to forward. Closing it kills the job at once.
	fdResult              // One result, once the job's processes are gone.
	fdStdout
	fdStderr
)

// A jobSpec tells the supervisor what to run.
type jobSpec struct {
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
	Usage      bool     // StartError is a usage error.
	Evidence   []rendezvous.Evidence
}

var intercepted atomic.Bool

// Intercept runs a helper, and never returns, if [Run] started this process as one. A program that calls Run must call
// Intercept first, in main or TestMain.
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

// helperCommand returns the command for a helper. /proc/self/exe works even if the executable has been replaced. It
// also names the process "exe", so that `killall -9 sluice` leaves the helpers alive to clean up.
func helperCommand(role string, pipes []*os.File) *exec.Cmd {
	return &exec.Cmd{
		Path:       "/proc/self/exe",
		Args:       []string{"sluice-" + role},
		Env:        append(os.Environ(), envRole+"="+role),
		ExtraFiles: pipes,
	}
}

// inheritedPipes opens fdCommands to fdStderr, and keeps the ranks from inheriting them.
func inheritedPipes() []*os.File {
	var pipes []*os.File
	for fd := fdCommands; fd <= fdStderr; fd++ {
		syscall.CloseOnExec(fd)
		pipes = append(pipes, os.NewFile(uintptr(fd), "the pipe to the launcher"))
	}
	return pipes
}

// guard runs the supervisor, and kills any processes that the supervisor leaves behind.
func guard() error {
	// The supervisor handles these signals. The guard discards them. It must not ignore them instead, because the ranks
	// would inherit that setting.
	catch(terminatingSignals()...)

	pipes := inheritedPipes()
	cmd := helperCommand(roleSupervisor, pipes)
	cmd.Stdin, cmd.Stderr = os.Stdin, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	err := cmd.Start()
	closeAll(pipes...)
	if err != nil {
		return err
	}
	// The guard need not report a failure, which the main process detects from the result or from its absence. A
	// supervisor that succeeds has already killed the job's processes, and reported any that survived.
	if err := cmd.Wait(); err != nil {
		return killDescendants()
	}
	return nil
}

// closeAll closes pipe ends, which have nothing to flush and so no error to report.
func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
