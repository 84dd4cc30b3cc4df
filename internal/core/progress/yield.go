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
	// The kernel draws ranks that wake each other onto one core, and seldom moves threads that keep yielding. So an
	// oversubscribed rank returns to its home core, once in homeTurns yields. If that yield is slow, the core is busy
	// with other work, and the kernel places the rank for strayTime.
	homeTurns = 16
	strayTime = 20 * time.Millisecond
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
	here := currentCore()
	moveThread(func(cores *unix.CPUSet) { cores.Clear(here) })
}

// countTurn counts a yield of an oversubscribed rank, and reports whether it is time to return to the home core.
func (p *poller) countTurn() bool {
	p.turns++
	movedMuch := p.movedMuch
	p.movedMuch = false
	// Ranks that move much data make each other's yields rare and slow, and still do best when they are spread evenly.
	return movedMuch || p.turns%homeTurns == 0 && p.clock() >= p.strayUntil
}

// yieldAtHome moves the thread to a core, if it may use that and is not there, and yields. It returns how long that took.
func yieldAtHome(core int) time.Duration {
	began := time.Now()
	if currentCore() != core {
		moveThread(func(cores *unix.CPUSet) {
			allowed := cores.IsSet(core)
			cores.Zero()
			if allowed {
				cores.Set(core)
			}
		})
	}
	schedYield()
	return time.Since(began)
}

func currentCore() int {
	var core uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0) // It fails only for a bad pointer.
	return int(core)
}

// moveThread moves the thread to one of the cores that narrow leaves of its affinity, and then restores the affinity.
func moveThread(narrow func(*unix.CPUSet)) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return
	}
	chosen := allowed
	narrow(&chosen)
	// The kernel refuses an empty set.
	if err := unix.SchedSetaffinity(0, &chosen); err == nil {
		_ = unix.SchedSetaffinity(0, &allowed) // It was allowed a moment ago.
	}
}
