package progress

import (
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestLeavingACoreKeepsTheThreadsAffinity(t *testing.T) {
	// The thread is never unlocked, so that it ends with the test.
	runtime.LockOSThread()
	var all, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &all); err != nil {
		t.Fatal(err)
	}
	for cpu := 0; one.Count() == 0; cpu++ {
		if all.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	for _, want := range []unix.CPUSet{all, one} {
		if err := unix.SchedSetaffinity(0, &want); err != nil {
			t.Fatal(err)
		}
		leaveCore()
		yieldAtHome(0)
		yieldAtHome(1000) // It may not use that core.
		var got unix.CPUSet
		if err := unix.SchedGetaffinity(0, &got); err != nil || got != want {
			t.Errorf("the thread may use %d cores, and could use %d: %v", got.Count(), want.Count(), err)
		}
	}
}

func TestOnlyTwoSlowYieldsInARowStopTheYielding(t *testing.T) {
	const ms = time.Millisecond
	var p poller
	p.recordSlowYield(10*ms, 13*ms)
	p.recordSlowYield(20*ms, 23*ms)
	if p.noYieldUntil != 0 {
		t.Fatal("two slow yields that lie far apart stopped it")
	}
	p.recordSlowYield(23*ms, 26*ms)
	if p.noYieldUntil != 26*ms+noYieldTime {
		t.Errorf("the rank yields again at %v", p.noYieldUntil)
	}
}

func TestARankThatHasStrayedGoesHomeOnlyAfterALargeWrite(t *testing.T) {
	p := poller{epoch: time.Now()}
	returns := func() (n int) {
		for range 2 * homeTurns {
			if home := p.countTurn(); home {
				n++
			}
		}
		return n
	}
	usually := returns()
	p.strayUntil = time.Hour
	astray := returns()
	p.movedMuch = true
	if afterWrite := returns(); usually != 2 || astray != 0 || afterWrite != 1 {
		t.Errorf("it went home %d times usually, %d when astray, and %d after one large write", usually, astray, afterWrite)
	}
}
