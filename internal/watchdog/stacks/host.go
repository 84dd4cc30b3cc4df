package stacks

import (
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/watchdog"
)

// hostThreads is set if Sluice is a library in a program that is not written in Go.
var hostThreads atomic.Pointer[func() []watchdog.Stack]

// SetHost says that the application is written in another language, so that its stacks are those that threads returns,
// the most important first. A thread that runs a task must have that task's Goroutine. threads must return within a
// second, whatever the application is doing.
func SetHost(threads func() []watchdog.Stack) { hostThreads.Store(&threads) }

// withHostThreads puts the host's threads in the place of the goroutines that stand for them, which would show only the
// library's own functions.
func withHostThreads(goroutines, threads []watchdog.Stack) []watchdog.Stack {
	for _, g := range goroutines {
		at := slices.IndexFunc(threads, func(t watchdog.Stack) bool { return t.Goroutine == g.Goroutine })
		switch {
		case at >= 0:
			threads[at].Task, threads[at].Waits = g.Task, g.Waits
		case outermost(&g) != watchdog.Frame{}:
			g.Own = true
			threads = append(threads, g)
		}
	}
	return threads
}
