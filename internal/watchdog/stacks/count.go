package stacks

import (
	"crypto/rand"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// process tells this one from all others.
var process = sync.OnceValue(rand.Text)

// Count looks at the application's goroutines. It stops the world for a moment.
func Count() *snapshot.Goroutines {
	goroutines, whole := dump()
	counts := count(goroutines)
	counts.Process, counts.Unseen = process(), counts.Unseen || !whole
	return counts
}

// count takes the goroutine that asks first.
func count(goroutines []goroutine) *snapshot.Goroutines {
	// Only a library in another language's program has no main goroutine.
	counts := &snapshot.Goroutines{Unseen: !slices.ContainsFunc(goroutines, func(g goroutine) bool { return g.Goroutine == 1 })}
	for _, g := range goroutines[1:] {
		if g.Own || !g.matters(&goroutines[0]) {
			continue
		}
		counts.All++
		// Whoever waits for the rank's lock inside a wait is counted there already.
		if strings.HasPrefix(g.Status, "sync.") && !slices.ContainsFunc(g.Frames, isLink) {
			counts.Joining++
		}
		if g.Status == "running" || g.Status == "runnable" {
			counts.Running++
		}
		if !g.Waits && !inClose(&g.Stack) && mayBelongToTask(&g) {
			counts.FreeInTasks++
		}
	}
	return counts
}

func isLink(f watchdog.Frame) bool {
	return hasAnyPrefix(f.Function, module+"internal/core/progress.", module+"internal/net/link.")
}

func inClose(s *watchdog.Stack) bool {
	return slices.ContainsFunc(s.Frames, func(f watchdog.Frame) bool { return f.Function == module+"runtime.(*Runtime).Close" })
}

// servesOthers reports whether a goroutine is one that a library keeps for itself, and that
// can reach the application only through one of the application's own.
func servesOthers(s *watchdog.Stack) bool {
	if hasAnyPrefix(outermost(s).Function, "os/signal.loop", "go.opentelemetry.io/", "google.golang.org/grpc/internal/",
		"google.golang.org/grpc.(*addrConn)", "net/http.(*persistConn)", "net/http.(*http2ClientConn)") {
		return true
	}
	// A test that waits for its subtests, or for the ranks that it has started.
	at := slices.IndexFunc(s.Frames, func(f watchdog.Frame) bool { return !hasAnyPrefix(f.Function, "sync.", "internal/") })
	return at >= 0 && hasAnyPrefix(s.Frames[at].Function, "testing.", "testing/synctest.", module+"runtime/runtimetest.Run")
}

// mayBelongToTask is false if the goroutine descends from the main one through the
// application's own, all of which still run.
func mayBelongToTask(g *goroutine) bool {
	for g != nil && !g.Task && !g.Own {
		if g.Goroutine == 1 {
			return false
		}
		g = g.parent
	}
	return true
}
