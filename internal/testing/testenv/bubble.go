package testenv

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

// bubbles counts those that are running under the race detector.
var bubbles struct {
	sync.Mutex
	running, procs int
}

// Bubble is [synctest.Test], on one core if the race detector is on.
//
// Go 1.26 gives all of a bubble's timers one context in the detector, which crashes if two
// threads fire timers at once. It finds races on one core all the same.
func Bubble(t *testing.T, f func(*testing.T)) {
	t.Helper()
	if Race {
		bubbles.Lock()
		if bubbles.running++; bubbles.running == 1 {
			bubbles.procs = runtime.GOMAXPROCS(1)
		}
		bubbles.Unlock()
		defer func() {
			bubbles.Lock()
			defer bubbles.Unlock()
			if bubbles.running--; bubbles.running == 0 {
				runtime.GOMAXPROCS(bubbles.procs)
			}
		}()
	}
	synctest.Test(t, f)
}
