package stacks

import (
	"crypto/rand"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// The names below are matched as text, so the compiler cannot check them. TestMatchedNamesExist does.
const (
	module           = "github.com/sluice/sluice/"
	runsTask         = module + "internal/task.(*run).execute"
	blocksInWait     = module + "internal/core/ops.(*wait).block"
	runsTestRanks    = module + "runtime/runtimetest.Run"
	telemetryPackage = module + "internal/observe/telemetry."
)

var (
	// lockPackages have the code that takes the rank's lock.
	lockPackages = []string{module + "internal/core/progress.", module + "internal/net/link."}
	// applicationPackages are internal, but use package runtime as an application does.
	applicationPackages = []string{
		module + "internal/cli/demo.", module + "internal/cli/bench.", module + "internal/cli/doctor.", module + "internal/testing/testenv.",
	}
)

// processID distinguishes this process from all others.
var processID = sync.OnceValue(rand.Text)

// Count counts the application's goroutines. It stops the world for a moment.
func Count() *snapshot.Goroutines {
	goroutines, whole := dump()
	counts := count(goroutines)
	counts.Process = processID()
	counts.Unseen = counts.Unseen || !whole || hostThreads.Load() != nil
	return counts
}

// count counts the goroutines of a dump, the first of which must be the one that took it.
func count(goroutines []goroutine) *snapshot.Goroutines {
	// There is no main goroutine if Sluice is a library in a program that is not written in Go.
	counts := &snapshot.Goroutines{Unseen: !slices.ContainsFunc(goroutines, func(g goroutine) bool { return g.Goroutine == 1 })}
	for _, g := range goroutines[1:] {
		if g.Own || !g.matters(&goroutines[0]) {
			continue
		}
		counts.All++
		// A goroutine that waits for the rank's lock inside a wait is already counted as that wait.
		if strings.HasPrefix(g.Status, "sync.") && !slices.ContainsFunc(g.Frames, func(f watchdog.Frame) bool { return isIn(f, lockPackages...) }) {
			counts.Joining++
		}
		if g.Status == "running" || g.Status == "runnable" {
			counts.Running++
		}
		if !g.Waits && !g.InClose() && mayBelongToTask(&g) {
			counts.FreeInTasks++
		}
	}
	return counts
}

func classify(s *watchdog.Stack) {
	for _, f := range s.Frames {
		s.Task = s.Task || f.Function == runsTask
		s.Waits = s.Waits || f.Function == blocksInWait
	}
	s.Own = !s.Task && isInternal(outermost(s))
}

// isIn reports whether the name of a frame's function has any of the prefixes.
func isIn(f watchdog.Frame, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(f.Function, prefix) })
}

// isInternal reports whether a frame belongs to Sluice's implementation, below package runtime.
func isInternal(f watchdog.Frame) bool {
	return isIn(f, module+"internal/") && !isIn(f, applicationPackages...)
}

// outermost returns the function that a goroutine was started for.
func outermost(s *watchdog.Stack) watchdog.Frame {
	for _, f := range slices.Backward(s.Frames) {
		// The sync packages start goroutines for Sluice and for the application alike. A goroutine
		// that has yet to run also shows runtime.goexit.
		if !isIn(f, "sync.", "golang.org/x/sync/", "runtime.goexit") {
			return f
		}
	}
	return watchdog.Frame{}
}

// startedForTelemetry reports whether a goroutine descends from one of package telemetry's, as those
// of its HTTP connections do. Such a goroutine runs none of the application's code.
func (g *goroutine) startedForTelemetry() bool {
	for ancestor := g.parent; ancestor != nil && !g.Task; ancestor = ancestor.parent {
		if f := outermost(&ancestor.Stack); isInternal(f) {
			return isIn(f, telemetryPackage)
		}
	}
	return false
}

// isLibraryHelper reports whether a library keeps a goroutine for its own use. Such a goroutine can
// affect the application only by waking one of the application's goroutines.
func isLibraryHelper(s *watchdog.Stack) bool {
	if isIn(outermost(s), "os/signal.loop", "go.opentelemetry.io/", "google.golang.org/grpc/internal/",
		"google.golang.org/grpc.(*addrConn)", "net/http.(*persistConn)", "net/http.(*http2ClientConn)") {
		return true
	}
	// The same is true of a test that waits for its subtests, or for the ranks that it has started.
	at := slices.IndexFunc(s.Frames, func(f watchdog.Frame) bool { return !isIn(f, "sync.", "internal/") })
	return at >= 0 && isIn(s.Frames[at], "testing.", "testing/synctest.", runsTestRanks)
}

// mayBelongToTask reports whether a task may have started a goroutine. That is ruled out only if its
// ancestors lead to the main goroutine, and all of them are the application's and still run.
func mayBelongToTask(g *goroutine) bool {
	for ; g != nil && !g.Task && !g.Own; g = g.parent {
		if g.Goroutine == 1 {
			return false
		}
	}
	return true
}
