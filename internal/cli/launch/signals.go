package launch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
)

// terminatingSignals returns the signals that end the job. Under nohup, SIGHUP stays ignored, also in the ranks.
func terminatingSignals() []os.Signal {
	signals := []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGQUIT}
	if !signal.Ignored(unix.SIGHUP) {
		signals = append(signals, unix.SIGHUP)
	}
	return signals
}

func terminates(sig syscall.Signal) bool {
	return sig == unix.SIGINT || sig == unix.SIGTERM || sig == unix.SIGQUIT || sig == unix.SIGHUP
}

// catch returns a channel that receives the signals. It has room for a burst, and drops any beyond that.
func catch(signals ...os.Signal) chan os.Signal {
	caught := make(chan os.Signal, 16)
	signal.Notify(caught, signals...)
	return caught
}

// send signals a process, or a process group if pid is negative. It ignores errors, because a process that has exited
// needs no signal, and killDescendants reports one that cannot be signalled.
func send(pid int, sig syscall.Signal) { _ = unix.Kill(pid, sig) }

func signalName(sig syscall.Signal) string {
	return cmp.Or(unix.SignalName(sig), "signal "+strconv.Itoa(int(sig)))
}

// killTimeout bounds the wait for processes that survive SIGKILL, because they belong to another user or are stuck in a
// driver or on a disk. It is long enough for a large process to free its memory.
const killTimeout = 30 * time.Second

// reapChildren collects the children that have exited, and reports whether no child is left.
func reapChildren(ended func(pid int, status unix.WaitStatus)) (childless bool) {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WALL, nil)
		if pid <= 0 {
			return errors.Is(err, unix.ECHILD)
		}
		ended(pid, status)
	}
}

// killDescendants kills and reaps every descendant of this process, which must be a subreaper. It signals only its own
// children, whose PIDs cannot be reused until it reaps them. Their children then become its own, for the next pass.
func killDescendants() error {
	children := catch(unix.SIGCHLD)
	defer signal.Stop(children)
	began := time.Now()
	for !reapChildren(func(int, unix.WaitStatus) {}) {
		var remaining []int
		for _, p := range proc.All() {
			if isChild(p) {
				send(p.PID, unix.SIGKILL)
				remaining = append(remaining, p.PID)
			}
		}
		if time.Since(began) > killTimeout {
			return fmt.Errorf("processes %v of the job are still there %v after SIGKILL", remaining, killTimeout)
		}
		select {
		case <-children:
		case <-time.After(pollPeriod): // No signal announces that an orphan has become a child.
		}
	}
	return nil
}

// signalDescendants signals every descendant, including those that have left their rank's process group.
func signalDescendants(sig syscall.Signal) { signalFamily(isChild, sig) }

// killSession is the main process's last resort if both helpers die at once. It misses only processes that have both
// left the session and lost their parent.
func killSession(session int) {
	// The session's leader is the guard. If it is alive, it is running killDescendants, which misses nothing.
	signalFamily(func(p proc.Process) bool { return p.Session == session && p.PID != session }, unix.SIGKILL)
}

// signalFamily signals the processes that match, and their descendants. It repeats until it finds no new ones, to catch
// those that were forked meanwhile. It limits the passes because a running job may never stop forking.
func signalFamily(match func(proc.Process) bool, sig syscall.Signal) {
	const maxPasses = 8
	signalled := map[int]bool{}
	for range maxPasses {
		before := len(signalled)
		for _, p := range proc.Family(match) {
			if !signalled[p.PID] {
				signalled[p.PID] = true
				send(p.PID, sig)
			}
		}
		if len(signalled) == before {
			return
		}
	}
}

func isChild(p proc.Process) bool { return p.Parent == os.Getpid() }
