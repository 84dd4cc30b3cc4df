package stacks

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func park(number chan<- uint64, release <-chan struct{}) {
	number <- proc.Goroutine()
	<-release
}

func TestAllFindsEveryGoroutine(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		// Their dump is larger than the first buffer.
		const goroutines = 2000
		numbers, release := make(chan uint64, goroutines), make(chan struct{})
		defer close(release)
		for range goroutines {
			go park(numbers, release)
		}
		synctest.Wait()
		found := map[uint64]watchdog.Stack{}
		for _, s := range All() {
			found[s.Goroutine] = s
		}
		for range goroutines {
			s := found[<-numbers]
			if !strings.HasPrefix(s.Status, "chan receive") || len(s.Frames) == 0 || s.Frames[0].Function != module+"internal/watchdog/stacks.park" {
				t.Fatalf("got %+v", s)
			}
		}
	})
}

func TestParse(t *testing.T) {
	const dump = `goroutine 7 [select, 2 minutes, locked to thread]:
main.(*T).wait(0xc000, {0x1, 0x2})
	/my src/a.go:12 +0x1d
main.inlined[...](...)
	/my src/a.go:20
...5 frames elided...
created by main.main in goroutine 1
	/my src/a.go:30 +0x2

goroutine 8 [runn`
	want := []goroutine{
		{parentNumber: 1, Stack: watchdog.Stack{Count: 1, Goroutine: 7, Status: "select", Frames: []watchdog.Frame{
			{Function: "main.(*T).wait", Site: "/my src/a.go:12"}, {Function: "main.inlined[...]", Site: "/my src/a.go:20"},
		}}},
		{Stack: watchdog.Stack{Count: 1, Goroutine: 8}},
	}
	if got := parse(dump); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	// A dump that outgrows its buffer may end anywhere.
	for end := range len(dump) {
		if got := parse(dump[:end]); len(got) > 2 || len(got[0].Frames) > 2 {
			t.Errorf("%q gave %+v", dump[:end], got)
		}
	}
}

func stackOf(functions ...string) watchdog.Stack {
	s := watchdog.Stack{Count: 1}
	for _, function := range functions {
		s.Frames = append(s.Frames, watchdog.Frame{Function: strings.Replace(function, "~/", module, 1)})
	}
	classify(&s)
	return s
}

const (
	block   = "~/internal/core/ops.(*wait).block"
	execute = "~/internal/task.(*run).execute"
)

func TestClassify(t *testing.T) {
	for _, c := range []struct {
		functions        []string
		task, own, waits bool
	}{
		{functions: []string{block, "main.main"}, waits: true},
		{functions: []string{"main.solve", execute}, task: true},
		{functions: []string{block, "main.solve", execute}, task: true, waits: true},
		{functions: []string{"~/internal/gpu/device.(*Device).work", "golang.org/x/sync/errgroup.(*Group).Go.func1"}, own: true},
		{functions: []string{"~/internal/net/link.(*Node).run", "sync.(*WaitGroup).Go.func1"}, own: true},
		{functions: []string{"~/internal/dma/engine.Region.Shape", "main.work", "sync.(*WaitGroup).Go.func1"}},
	} {
		if s := stackOf(c.functions...); s.Task != c.task || s.Own != c.own || s.Waits != c.waits {
			t.Errorf("got %+v, want %+v", s, c)
		}
	}
}

func TestSummarizeMergesAndPutsTheMostUsefulFirst(t *testing.T) {
	inDriver := stackOf("~/internal/gpu/device.call")
	inDriver.Status = "syscall"
	all := []watchdog.Stack{
		stackOf("~/internal/gpu/device.call"), inDriver, stackOf(block, execute), stackOf("main.main"), stackOf("main.solve", execute), stackOf("main.solve", execute),
	}
	for i := range all {
		all[i].Goroutine = uint64(i)
	}
	var got []string
	for _, s := range Summarize(all) {
		got = append(got, fmt.Sprintf("%dx%d", s.Goroutine, s.Count))
	}
	if want := []string{"4x2", "3x1", "2x1", "1x1", "0x1"}; !slices.Equal(got, want) {
		t.Errorf("got goroutines and counts %v, want %v", got, want)
	}
}

func TestDeepStackKeepsTheApplicationsFrames(t *testing.T) {
	outer := []string{"~/runtime.(*Runtime).Wait", "main.step", "main.main"}
	deep := stackOf(slices.Concat([]string{"~/internal/dma/engine.finish"}, slices.Repeat([]string{"~/internal/net/link.poll"}, 30), outer)...)
	got := Summarize([]watchdog.Stack{deep})[0].Frames
	if len(got) != keptFrames || got[0] != deep.Frames[0] || !slices.Equal(got[keptFrames-len(outer):], stackOf(outer...).Frames) {
		t.Errorf("got %+v", got)
	}
}

func TestSummaryIsBounded(t *testing.T) {
	var all []watchdog.Stack
	for i := range 1000 {
		all = append(all, stackOf(slices.Repeat([]string{fmt.Sprint("main.f", i)}, 100)...))
	}
	summary := Summarize(append(all, stackOf("main.solve", execute)))
	if size := len(fmt.Sprint(summary)); size > 2*summaryBytes || !summary[0].Task || len(summary[1].Frames) != keptFrames {
		t.Errorf("%d B, opening with %+v", size, summary[:2])
	}
}
