package progress

import (
	"math/rand/v2"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// yieldAfter is how long polls find nothing before the goroutine offers its core to other threads. The kernel may
	// have put the rank that it waits for on the same core.
	yieldAfter = 20 * time.Microsecond
	// A yield that lasts slowYield gave the core to a busy thread. If that happens again on the next core, the rank
	// sleeps instead of yielding for noYieldTime, because a thread that is woken gets its core back at once.
	slowYield   = 500 * time.Microsecond
	noYieldTime = 20 * time.Millisecond
)

func schedYield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// yieldCore offers the core to other threads, and returns how long they had it.
//
// The kernel takes several milliseconds to separate two polling threads that share a core, so one of them moves itself.
// Each does so only at random, or both would move together. A thread that has yielded to a busy one always moves,
// because the busy one will not.
func yieldCore() time.Duration {
	began := time.Now()
	schedYield()
	away := time.Since(began)
	if away > slowYield || away > yieldAfter && rand.IntN(4) == 0 {
		leaveCore()
	}
	return away
}

func (p *poller) recordSlowYield(began, ended time.Duration) {
	if began-max(p.lastSlowYield, p.noYieldUntil) < 2*slowYield {
		p.noYieldUntil = ended + noYieldTime
	}
	p.lastSlowYield = ended
}

// leaveCore moves the thread to another of the cores that it may use, if there is one.
func leaveCore() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var (
		allowed unix.CPUSet
		here    uint32
	)
	_, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&here)), 0, 0)
	if errno != 0 || unix.SchedGetaffinity(0, &allowed) != nil {
		return
	}
	others := allowed
	others.Clear(int(here))
	if others.Count() == 0 {
		return
	}
	if err := unix.SchedSetaffinity(0, &others); err == nil {
		_ = unix.SchedSetaffinity(0, &allowed) // It was allowed a moment ago.
	}
}
