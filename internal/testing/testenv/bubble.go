package testenv

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

// bubbles counts the bubbles that are running under the race detector, and saves GOMAXPROCS while there are any.
var bubbles struct {
	sync.Mutex
	running, procs int
}

// Bubble calls [synctest.Test]. If the race detector is on, it runs the test on one core.
//
// In Go 1.26, all the timers of a bubble share one context in the race detector, which crashes if two threads fire
// timers at once. The detector still finds races on one core.
func Bubble(t *testing.T, f func(*testing.T)) {
	t.Helper()
	if Race {
		bubbles.Lock()
		bubbles.running++
		if bubbles.running == 1 {
			bubbles.procs = runtime.GOMAXPROCS(1)
		}
		bubbles.Unlock()
		defer func() {
			bubbles.Lock()
			defer bubbles.Unlock()
			bubbles.running--
			if bubbles.running == 0 {
				runtime.GOMAXPROCS(bubbles.procs)
			}
		}()
	}
	synctest.Test(t, f)
}
