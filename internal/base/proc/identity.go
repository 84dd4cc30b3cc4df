package proc

import (
	"errors"
	"hash/fnv"
	"os"
	"strconv"
	"syscall"
)

// An Identity distinguishes a process from every other, including a later one with the same PID. The zero value
// identifies no process.
type Identity struct {
	// Space is a hash of the kernel's boot ID and the PID and time namespaces. PIDs and start times are comparable only
	// within one Space.
	Space      uint64
	PID        int
	StartTicks int
}

// Self returns the identity of this process. It is zero if /proc is missing or belongs to another PID namespace.
func Self() Identity {
	pid := os.Getpid()
	shown, _ := os.Readlink("/proc/self")
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	pids, _ := os.Readlink("/proc/self/ns/pid")
	clocks, _ := os.Readlink("/proc/self/ns/time") // Linux has had time namespaces only since 5.6.
	p, found := Read(pid)
	if !found || shown != strconv.Itoa(pid) || len(boot) == 0 || pids == "" {
		return Identity{}
	}
	space := fnv.New64a()
	_, _ = space.Write(append(boot, pids+clocks...)) // It never fails.
	return Identity{Space: space.Sum64(), PID: pid, StartTicks: p.startTicks}
}

// CanSee reports whether other is a different process in the same Space.
func (id Identity) CanSee(other Identity) bool {
	return id.Space != 0 && id.Space == other.Space && id.PID != other.PID
}

// Check reports whether a process in the caller's Space is alive or has ended. Both results are false if it cannot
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

// Resume sends SIGCONT to a process in the caller's Space, if it is stopped. One that a debugger holds is left alone.
func (id Identity) Resume() {
	if p, found := Read(id.PID); found && p.startTicks == id.StartTicks && p.State == Stopped {
		_ = syscall.Kill(id.PID, syscall.SIGCONT) // It may have ended meanwhile.
	}
}
