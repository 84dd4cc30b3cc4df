package launch

import (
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

// terminatingSignals are those that end the job. Under nohup, SIGHUP stays
// ignored, here and in the ranks.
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

// catch delivers signals on a channel with room for a burst; more are dropped.
func catch(signals ...os.Signal) chan os.Signal {
	caught := make(chan os.Signal, 16)
	signal.Notify(caught, signals...)
	return caught
}

// send signals a process, or a group if pid is negative. One that has just gone
// needs no signal, and one that we may not signal is reported by sweep.
func send(pid int, sig syscall.Signal) { _ = unix.Kill(pid, sig) }

func signalName(sig syscall.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return name
	}
	return "signal " + strconv.Itoa(int(sig))
}

// sweepLimit bounds the wait for processes that SIGKILL does not end: those of
// another user, and those stuck in a driver or a disk. It leaves a large one time
// to give its memory back.
const sweepLimit = 30 * time.Second

// reapChildren collects the children that have ended, and reports whether there
// is no child left.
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

// sweep kills and reaps every descendant of this process, which is a subreaper.
// It signals only its own children, whose pids cannot be reused until it reaps
// them. Their children then become its own, for the next pass.
func sweep() error {
	children := catch(unix.SIGCHLD)
	defer signal.Stop(children)
	self, began := os.Getpid(), time.Now()
	for !reapChildren(func(int, unix.WaitStatus) {}) {
		var left []int
		for _, p := range proc.All() {
			if p.Parent == self {
				send(p.PID, unix.SIGKILL)
				left = append(left, p.PID)
			}
		}
		if time.Since(began) > sweepLimit {
			return fmt.Errorf("processes %v of the job are still there %v after SIGKILL", left, sweepLimit)
		}
		select {
		case <-children:
		case <-time.After(pollPeriod): // An orphan arrives without a signal.
		}
	}
	return nil
}

// signalDescendants also reaches those that left their rank's group.
func signalDescendants(sig syscall.Signal) { signalAll(descendants, sig) }

// killSession is the front's last resort, for when both helpers died at once.
// It misses only what had left the session and lost its parent.
func killSession(session int) {
	signalAll(func() []proc.Process {
		// The leader is the guard. If it lives, it is sweeping, and does it better.
		return proc.Family(func(p proc.Process) bool { return p.Session == session && p.PID != session })
	}, unix.SIGKILL)
}

// signalAll lists again until nobody is new, to catch those forked meanwhile.
// The passes are limited because a job that is running may never stop forking.
func signalAll(list func() []proc.Process, sig syscall.Signal) {
	const maxPasses = 8
	signalled := map[int]bool{}
	for range maxPasses {
		before := len(signalled)
		for _, p := range list() {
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

func descendants() []proc.Process {
	self := os.Getpid()
	return proc.Family(func(p proc.Process) bool { return p.Parent == self })
}
