package link

import (
	"math/rand/v2"
	goruntime "runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// yieldTime is how long a poller finds nothing before it offers its core to other
	// threads. The kernel may have put the rank that it waits for on the same one.
	yieldTime = 20 * time.Microsecond
	// A yield that lasts hogTime went to a thread that is busy. If the poller meets another
	// on the core that it moves to, the rank's pollers sleep instead, for shyTime, since a
	// wake-up takes the core back.
	hogTime = 500 * time.Microsecond
	shyTime = 20 * time.Millisecond
)

// yieldCore offers the core to other threads, and returns how long they had it.
//
// The kernel takes several milliseconds to part two pollers that share a core, so one of
// them moves by itself. Each does so only by chance, or they would move together. A busy
// thread stays where it is.
func yieldCore() time.Duration {
	began := time.Now()
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	away := time.Since(began)
	if away > hogTime || away > yieldTime && rand.IntN(4) == 0 {
		leaveCore()
	}
	return away
}

// metHog accounts for a long yield, from one time to another.
func (d *driver) metHog(began, ended time.Duration) {
	if began-max(d.hogLeft, d.shyUntil) < 2*hogTime {
		d.shyUntil = ended + shyTime
	}
	d.hogLeft = ended
}

// leaveCore moves the thread to another of the cores that it may use, if there is one.
func leaveCore() {
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	var (
		allowed unix.CPUSet
		here    uint32
	)
	if _, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&here)), 0, 0); errno != 0 || unix.SchedGetaffinity(0, &allowed) != nil {
		return
	}
	others := allowed
	if others.Clear(int(here)); others.Count() > 0 && unix.SchedSetaffinity(0, &others) == nil {
		_ = unix.SchedSetaffinity(0, &allowed) // It was allowed a moment ago.
	}
}
