package proc

import (
	"errors"
	"hash/fnv"
	"os"
	"strconv"
	"syscall"
)

// An Identity tells a process from every other, also from a later one with its PID. The zero
// value names no process.
type Identity struct {
	// Space is the same for processes to which a PID and a start time mean the same: those of
	// one boot of one kernel, in the same PID and time namespaces.
	Space      uint64
	PID        int
	StartTicks int
}

// Self returns the identity of this process. It is zero if /proc is missing, or shows another
// PID namespace than the process's own.
func Self() Identity {
	pid := os.Getpid()
	shown, _ := os.Readlink("/proc/self")
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	pids, _ := os.Readlink("/proc/self/ns/pid")
	clocks, _ := os.Readlink("/proc/self/ns/time") // Linux has had these only since 5.6.
	p, found := Read(pid)
	if !found || shown != strconv.Itoa(pid) || len(boot) == 0 || pids == "" {
		return Identity{}
	}
	space := fnv.New64a()
	_, _ = space.Write(append(boot, pids+clocks...)) // It never fails.
	return Identity{Space: space.Sum64(), PID: pid, StartTicks: p.startTicks}
}

// CanSee reports whether another process is in this one's Space.
func (id Identity) CanSee(other Identity) bool {
	return id.Space != 0 && id.Space == other.Space && id.PID != other.PID
}

// Check looks for a process that the caller can see. If neither result is true, it could not
// tell, as when /proc hides other users' processes or no descriptor is free.
func (id Identity) Check() (alive, ended bool) {
	p, found := Read(id.PID)
	if !found {
		return false, errors.Is(syscall.Kill(id.PID, 0), syscall.ESRCH)
	}
	// A process whose first thread has ended shows as a zombie while its other threads run.
	ended = p.startTicks != id.StartTicks || p.State == Zombie && p.threads <= 1
	return !ended, ended
}
