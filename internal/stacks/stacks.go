// Package stacks says where the goroutines of this process are.
package stacks

import (
	"cmp"
	"fmt"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/watchdog"
)

const (
	// maxDumpBytes is enough for about ten thousand goroutines. Later ones are left out.
	maxDumpBytes = 16 << 20
	// These keep a summary small enough to send to every rank.
	keptFrames   = 16
	summaryBytes = 16 << 10
	// innermostFrames of a stack are always kept.
	innermostFrames = 4

	module = "github.com/sluice/sluice/"
)

// Self returns the number of the calling goroutine.
func Self() uint64 {
	var header [32]byte
	number, _ := parseHeader(string(header[:goruntime.Stack(header[:], false)]))
	return number
}

// parseHeader reads a line such as "goroutine 7 [select, 2 minutes]:".
func parseHeader(line string) (number uint64, status string) {
	digits, rest, _ := strings.Cut(strings.TrimPrefix(line, "goroutine "), " ")
	number, _ = strconv.ParseUint(digits, 10, 64)
	_, status, _ = strings.Cut(rest, "[")
	return number, status[:max(strings.IndexAny(status, ",]"), 0)]
}

// All returns a stack for each goroutine. It stops the world for a moment.
func All() []watchdog.Stack {
	for size := 256 << 10; ; size *= 4 {
		dump := make([]byte, size)
		if n := goruntime.Stack(dump, true); n < size || size >= maxDumpBytes {
			return parse(string(dump[:n]))
		}
	}
}

func parse(dump string) []watchdog.Stack {
	var stacks []watchdog.Stack
	for text := range strings.SplitSeq(dump, "\n\n") {
		lines, s := strings.Split(text, "\n"), watchdog.Stack{Count: 1}
		s.Goroutine, s.Status = parseHeader(lines[0])
		for i := 2; i < len(lines); i++ {
			site, isSite := strings.CutPrefix(lines[i], "\t")
			if call := lines[i-1]; isSite && !strings.HasPrefix(call, "created by ") {
				site, _, _ = strings.Cut(site, " +0x")
				s.Frames = append(s.Frames, watchdog.Frame{Function: call[:max(strings.LastIndexByte(call, '('), 0)], Site: site})
			}
		}
		classify(&s)
		stacks = append(stacks, s)
	}
	return stacks
}

func classify(s *watchdog.Stack) {
	in := func(function string) bool {
		return slices.ContainsFunc(s.Frames, func(f watchdog.Frame) bool { return f.Function == module+function })
	}
	s.Task, s.Waits = in("internal/task.(*run).execute"), in("internal/ops.(*wait).block")
	for _, f := range slices.Backward(s.Frames) {
		// These start goroutines for Sluice and for the application alike.
		if !strings.HasPrefix(f.Function, "sync.") && !strings.HasPrefix(f.Function, "golang.org/x/sync/") {
			s.Own = !s.Task && isInner(f)
			return
		}
	}
}

// isInner reports whether a frame is Sluice's, and lies below package runtime.
func isInner(f watchdog.Frame) bool {
	pkg, ours := strings.CutPrefix(f.Function, module)
	return ours && (strings.HasPrefix(pkg, "internal/") || strings.HasPrefix(pkg, "dma.") || strings.HasPrefix(pkg, "gpu."))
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
