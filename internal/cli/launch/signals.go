package launch

import (
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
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
