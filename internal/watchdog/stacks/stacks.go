// Package stacks finds out what the goroutines of this process are doing. stacks.go takes a dump,
// parses it and summarizes it for a report. classify.go separates the application's goroutines from
// Sluice's by the names of their functions, and counts them for the check of a standstill. host.go adds
// the threads of a program in another language.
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
	// A dump may take dumpBytes, or four times the usual size for each goroutine if that is more.
	// The goroutines that do not fit are left out.
	dumpBytes       = 16 << 20
	usualStackBytes = 4 << 10
	// These keep a summary small enough to send to every rank.
	keptFrames   = 16
	summaryBytes = 16 << 10
	// innermostFrames is how many of a stack's innermost frames are always kept.
	innermostFrames = 4
)

// parseHeader reads a line such as "goroutine 7 [select, 2 minutes]:".
func parseHeader(line string) (number uint64, status string) {
	digits, rest, _ := strings.Cut(strings.TrimPrefix(line, "goroutine "), " ")
	number, _ = strconv.ParseUint(digits, 10, 64)
	_, status, _ = strings.Cut(rest, "[")
	return number, status[:max(strings.IndexAny(status, ",]"), 0)]
}

// A goroutine is one entry of a dump.
type goroutine struct {
	watchdog.Stack
	// parent is the goroutine that started this one, or nil if that has ended.
	parent       *goroutine
	parentNumber uint64
	// bubble names its bubble of testing/synctest, if it is in one.
	bubble string
}

// matters reports whether a goroutine can affect the rank that took the dump. Nothing outside a
// synctest bubble can wake a goroutine inside it.
func (g *goroutine) matters(caller *goroutine) bool {
	return g.bubble == caller.bubble && !isLibraryHelper(&g.Stack)
}

// All returns a stack for each goroutine or thread that can affect the calling rank. It stops the world for a moment.
func All() []watchdog.Stack {
	stacks := allGoroutines()
	if threads := hostThreads.Load(); threads != nil {
		return withHostThreads(stacks, (*threads)())
	}
	return stacks
}

func allGoroutines() []watchdog.Stack {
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
	for _, s := range allGoroutines() {
		waiting[s.Goroutine] = s.Waits
	}
	return waiting
}

// dump returns all goroutines, with the caller first, and reports whether they all fitted.
func dump() (_ []goroutine, whole bool) {
	count := goruntime.NumGoroutine()
	for size := 64<<10 + count*usualStackBytes; ; size *= 4 {
		text := make([]byte, size)
		if n := goruntime.Stack(text, true); n < size || size >= max(dumpBytes, 4*count*usualStackBytes) {
			return parse(unsafe.String(&text[0], n)), n < size
		}
	}
}

func parse(dump string) []goroutine {
	var goroutines []goroutine
	indexOf := map[uint64]int{}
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
		indexOf[g.Goroutine] = len(goroutines)
		goroutines = append(goroutines, g)
	}
	for i, g := range goroutines {
		if at, found := indexOf[g.parentNumber]; found && g.parentNumber != 0 {
			goroutines[i].parent = &goroutines[at]
		}
	}
	for i := range goroutines {
		g := &goroutines[i]
		// A goroutine that is just starting or ending shows only which goroutine started it.
		starting := outermost(&g.Stack) == watchdog.Frame{}
		g.Own = g.Own || starting && g.parent != nil && g.parent.Own || g.startedForTelemetry()
	}
	return goroutines
}

// shorten keeps the innermost frames, and then prefers the application's frames to Sluice's or a
// library's. A goroutine that polls while it waits can have many of Sluice's.
func shorten(frames []watchdog.Frame) []watchdog.Frame {
	kept, excess := make([]watchdog.Frame, 0, keptFrames), len(frames)-keptFrames
	for i, f := range frames {
		// The outermost frame of a run of a library's is the call that the application made.
		inLibrary := f.Library && (i+1 == len(frames) || frames[i+1].Library)
		if i >= innermostFrames && excess > 0 && (isInternal(f) || inLibrary) {
			excess--
		} else if len(kept) < keptFrames {
			kept = append(kept, f)
		}
	}
	return kept
}

// Summarize merges equal stacks, and keeps the most useful ones: first tasks that are not waiting,
// then the application's other goroutines, then Sluice's own.
func Summarize(stacks []watchdog.Stack) []watchdog.Stack {
	priority := func(s watchdog.Stack) int {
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
	slices.SortStableFunc(stacks, func(a, b watchdog.Stack) int {
		return cmp.Or(priority(a)-priority(b), cmp.Compare(a.Goroutine, b.Goroutine))
	})
	var summary []watchdog.Stack
	indexOf, size := map[string]int{}, 0
	for _, s := range stacks {
		key := fmt.Sprint(s.Status, s.Frames)
		if at, seen := indexOf[key]; seen {
			summary[at].Count++
		} else if size < summaryBytes {
			s.Frames = shorten(s.Frames)
			indexOf[key] = len(summary)
			summary = append(summary, s)
			size += len(fmt.Sprint(s.Frames))
		}
	}
	return summary
}
