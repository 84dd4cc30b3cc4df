package stacks

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/watchdog"
)

func TestAReportShowsTheHostsOwnLines(t *testing.T) {
	inLibrary := func(name string, count int) []watchdog.Frame {
		return slices.Repeat([]watchdog.Frame{{Function: name, Site: "/lib/torch.py:9", Library: true}}, count)
	}
	own := func(name string, line int) []watchdog.Frame {
		return []watchdog.Frame{{Function: name, Site: fmt.Sprint("/job/train.py:", line)}}
	}
	threads := []watchdog.Stack{
		{Count: 1, Thread: "MainThread", Status: "outside Sluice", Frames: slices.Concat(
			inLibrary("wait", 1), inLibrary("inner", 30), inLibrary("backward", 1), own("step", 7), inLibrary("wrapper", 30), own("main", 20))},
		{Count: 1, Thread: "pool", Status: "outside Sluice", Frames: inLibrary("idle", 2)},
		{Count: 1, Thread: "worker", Goroutine: 9, Status: "outside Sluice", Frames: own("load", 3)},
	}
	goroutines := []watchdog.Stack{
		{Count: 1, Goroutine: 9, Task: true, Status: "syscall", Frames: []watchdog.Frame{{Function: runsTask}}},
		{Count: 1, Goroutine: 17, Status: "syscall", Frames: []watchdog.Frame{{Function: "runtime.goexit"}}},
		{Count: 1, Goroutine: 18, Status: "syscall", Frames: []watchdog.Frame{{Function: "main.exported"}}},
	}
	report := watchdog.Report{
		Cause: watchdog.Unknown, Suspects: []watchdog.Suspect{{Stacks: Summarize(withHostThreads(goroutines, threads))}},
		// The second task has not started, so its goroutine's number is 0, like that of a plain thread.
		Stuck: []watchdog.Operation{{Number: 4, Task: &watchdog.Task{Name: "load", Goroutine: 9}}, {Task: &watchdog.Task{Name: "queued"}}},
	}
	const want = `
    task 0:4 load [outside Sluice]: load (train.py:3)
    thread MainThread [outside Sluice]: wait (torch.py:9) < backward (torch.py:9) < step (train.py:7) < main (train.py:20)
`
	if got := report.Details(); !strings.HasSuffix(got, want) {
		t.Errorf("got\n%swant it to end with%s", got, want)
	}
}
