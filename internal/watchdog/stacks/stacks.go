// Package stacks says where the goroutines of this process are.
package stacks

import (
	"cmp"
	"fmt"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/sluice/sluice/watchdog"
)

const (
	// A dump may take leastDumpBytes, or four times the usual size for each goroutine. The
	// goroutines that do not fit are left out.
	leastDumpBytes  = 16 << 20
	usualStackBytes = 4 << 10
	// These keep a summary small enough to send to every rank.
	keptFrames   = 16
	summaryBytes = 16 << 10
	// innermostFrames of a stack are always kept.
	innermostFrames = 4

	module = "github.com/sluice/sluice/"
)

// parseHeader reads a line such as "goroutine 7 [select, 2 minutes]:".
func parseHeader(line string) (number uint64, status string) {
	digits, rest, _ := strings.Cut(strings.TrimPrefix(line, "goroutine "), " ")
	number, _ = strconv.ParseUint(digits, 10, 64)
	_, status, _ = strings.Cut(rest, "[")
	return number, status[:max(strings.IndexAny(status, ",]"), 0)]
}

// A goroutine is its stack, and what else a dump says of it.
type goroutine struct {
	watchdog.Stack
	// parent started it, and is nil if that has ended.
	parent       *goroutine
	parentNumber uint64
	// bubble names its bubble of testing/synctest, if it is in one.
	bubble string
}

// matters reports whether a goroutine has any bearing on the rank of the one that asks.
// Nothing outside a bubble can wake what is in it.
func (g *goroutine) matters(asker *goroutine) bool {
	return g.bubble == asker.bubble && !servesOthers(&g.Stack)
}

// All returns a stack for each goroutine that matters. It stops the world for a moment.
func All() []watchdog.Stack {
	goroutines, _ := dump()
	stacks := make([]watchdog.Stack, 0, len(goroutines))
	for _, g := range goroutines {
		if g.matters(&goroutines[0]) {
			stacks = append(stacks, g.Stack)
		}
	}
	return stacks
}

// Waiting returns the goroutines that wait in a call to Sluice, by number.
func Waiting() map[uint64]bool {
	waiting := map[uint64]bool{}
	for _, s := range All() {
		waiting[s.Goroutine] = s.Waits
	}
	return waiting
}

// dump returns the calling goroutine first, and reports whether it has all the others.
func dump() (_ []goroutine, whole bool) {
	count := goruntime.NumGoroutine()
	for size := 64<<10 + count*usualStackBytes; ; size *= 4 {
		text := make([]byte, size)
		if n := goruntime.Stack(text, true); n < size || size >= max(leastDumpBytes, 4*count*usualStackBytes) {
			return parse(unsafe.String(&text[0], n)), n < size
		}
	}
}

func parse(dump string) []goroutine {
	var goroutines []goroutine
	byNumber := map[uint64]*goroutine{}
	for text := range strings.SplitSeq(dump, "\n\n") {
		lines, g := strings.Split(text, "\n"), goroutine{Stack: watchdog.Stack{Count: 1}}
		g.Goroutine, g.Status = parseHeader(lines[0])
		_, g.bubble, _ = strings.Cut(lines[0], "synctest bubble ")
		for i := 2; i < len(lines); i++ {
			site, isSite := strings.CutPrefix(lines[i], "\t")
			switch call := lines[i-1]; {
			case !isSite:
			case strings.HasPrefix(call, "created by "):
				g.parentNumber, _ = strconv.ParseUint(call[strings.LastIndexByte(call, ' ')+1:], 10, 64)
			default:
				site, _, _ = strings.Cut(site, " +0x")
				g.Frames = append(g.Frames, watchdog.Frame{Function: call[:max(strings.LastIndexByte(call, '('), 0)], Site: site})
			}
		}
		classify(&g.Stack)
		goroutines = append(goroutines, g)
	}
	for i := range goroutines {
		byNumber[goroutines[i].Goroutine] = &goroutines[i]
	}
	for i := range goroutines {
		if g := &goroutines[i]; g.parentNumber != 0 {
			g.parent = byNumber[g.parentNumber]
		}
	}
	for i := range goroutines {
		g := &goroutines[i]
		// One that is only just starting or ending shows nothing but who started it.
		starting := outermost(&g.Stack) == watchdog.Frame{}
		g.Own = g.Own || starting && g.parent != nil && g.parent.Own || g.startedForSluice()
	}
	return goroutines
}

// startedForSluice reports whether a goroutine descends from one of Sluice's that runs none of
// the application's code, as one does that a library starts for an HTTP connection.
func (g *goroutine) startedForSluice() bool {
	for ancestor := g.parent; ancestor != nil && !g.Task; ancestor = ancestor.parent {
		if f := outermost(&ancestor.Stack); isInner(f) {
			return strings.HasPrefix(f.Function, module+"internal/observe/telemetry.")
		}
	}
	return false
}

func classify(s *watchdog.Stack) {
	in := func(function string) bool {
		return slices.ContainsFunc(s.Frames, func(f watchdog.Frame) bool { return f.Function == module+function })
	}
	s.Task, s.Waits = in("internal/task.(*run).execute"), in("internal/core/ops.(*wait).block")
	s.Own = !s.Task && isInner(outermost(s))
}

// outermost returns the function that a goroutine was started for.
func outermost(s *watchdog.Stack) watchdog.Frame {
	for _, f := range slices.Backward(s.Frames) {
		// These start goroutines for Sluice and for the application alike. One that has yet
		// to run also shows where it will end.
		if !hasAnyPrefix(f.Function, "sync.", "golang.org/x/sync/", "runtime.goexit") {
			return f
		}
	}
	return watchdog.Frame{}
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// isInner reports whether a frame is Sluice's, and lies below package runtime. The
// command's own workloads lie above it.
func isInner(f watchdog.Frame) bool {
	pkg, ours := strings.CutPrefix(f.Function, module)
	return ours && strings.HasPrefix(pkg, "internal/") && !hasAnyPrefix(pkg, "internal/cli/demo.", "internal/cli/bench.", "internal/cli/doctor.", "internal/testing/testenv.")
}

// shorten keeps the innermost frames, and then the application's before Sluice's. A
// goroutine that polls while it waits can be deep in those.
func shorten(frames []watchdog.Frame) []watchdog.Frame {
	kept, excess := make([]watchdog.Frame, 0, keptFrames), len(frames)-keptFrames
	for i, f := range frames {
		if i >= innermostFrames && excess > 0 && isInner(f) {
			excess--
		} else if len(kept) < keptFrames {
			kept = append(kept, f)
		}
	}
	return kept
}

// Summarize merges the stacks that are alike, and keeps the most telling: those of
// tasks that are not waiting, then the application's, then Sluice's own.
func Summarize(stacks []watchdog.Stack) []watchdog.Stack {
	interest := func(s watchdog.Stack) int {
		switch {
		case s.Own && s.Status == "syscall":
			return 3
		case s.Own:
			return 4
		case !s.Task:
			return 1
		case s.Waits:
			return 2
		}
		return 0
	}
	slices.SortFunc(stacks, func(a, b watchdog.Stack) int {
		return cmp.Or(interest(a)-interest(b), cmp.Compare(a.Goroutine, b.Goroutine))
	})
	var summary []watchdog.Stack
	places, size := map[string]int{}, 0
	for _, s := range stacks {
		key := fmt.Sprint(s.Status, s.Frames)
		if at, seen := places[key]; seen {
			summary[at].Count++
		} else if size < summaryBytes {
			s.Frames = shorten(s.Frames)
			places[key], summary, size = len(summary), append(summary, s), size+len(fmt.Sprint(s.Frames))
		}
	}
	return summary
}
