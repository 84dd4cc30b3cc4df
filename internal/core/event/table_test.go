package event

import (
	"errors"
	goruntime "runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/wire"
)

type watcherFunc func(*Failure)

func (f watcherFunc) Fired(failure *Failure) { f(failure) }

func newFailure(text string) *Failure { return &Failure{Err: fault.New(fault.GPU, "%s", text)} }

func fail(table *Table, failure *Failure) *Failure {
	table.Fire(table.New(), failure)
	return failure
}

func TestResultsAreNeverFalse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 4).Draw(t, "limit")
		table := NewTable(2, 9, limit)
		var pending, failed []ID
		results := map[ID]*Failure{}
		t.Repeat(map[string]func(*rapid.T){
			"new": func(*rapid.T) { pending = append(pending, table.New(), table.New()) },
			"fire": func(t *rapid.T) {
				for range rapid.IntRange(0, len(pending)).Draw(t, "events") {
					at := rapid.IntRange(0, len(pending)-1).Draw(t, "event")
					id := pending[at]
					pending = slices.Delete(pending, at, at+1)
					results[id] = nil
					if rapid.Bool().Draw(t, "fails") {
						results[id] = newFailure("x")
						failed = append(failed, id)
					}
					table.Fire(id, results[id])
				}
			},
			"": func(t *rapid.T) {
				for _, id := range pending {
					if fired, _ := table.Result(id); fired || table.Succeeded(id) {
						t.Fatalf("%v fired by itself", id)
					}
				}
				evicted := failed[:max(len(failed)-limit, 0)]
				for id, want := range results {
					fired, got := table.Result(id)
					forgotten := got != nil && errors.Is(got, fault.Forgotten)
					// A success older than an evicted failure may be in doubt too.
					doubtful := want == nil && slices.ContainsFunc(evicted, func(e ID) bool { return e.Number > id.Number })
					if !fired || got != nil && table.Succeeded(id) || !forgotten && got != want ||
						forgotten != slices.Contains(evicted, id) && !doubtful {
						t.Fatalf("%v: Result %v, %v; Succeeded %v; want %v", id, fired, got, table.Succeeded(id), want)
					}
				}
				if len(table.failures) > limit {
					t.Fatalf("%d failures are kept", len(table.failures))
				}
			},
		})
	})
}

func TestForeignEventsFail(t *testing.T) {
	table := NewTable(2, 9, 1)
	table.Fire(table.New(), nil)
	for _, id := range []ID{
		{Number: 1, Rank: 3, Incarnation: 9},
		{Number: 1, Rank: 2, Incarnation: 8},
		{Number: 1, Rank: 2, Incarnation: 9, Slot: 1 << 31},
	} {
		if fired, failure := table.Result(id); !fired || failure == nil || !errors.Is(failure, fault.Handle) || table.Succeeded(id) {
			t.Errorf("%#v: %v, %v", id, fired, failure)
		}
	}
	if _, failure := table.Result(ID{Number: 2, Rank: 2, Incarnation: 9}); failure == nil {
		t.Error("an event that was never made has succeeded")
	}
	if fired, failure := table.Result(ID{}); !fired || failure != nil || !table.Succeeded(ID{}) {
		t.Error("the zero event has not succeeded")
	}
}

func TestFiringTwicePanics(t *testing.T) {
	table := NewTable(0, 1, 1)
	id := table.New()
	table.Fire(id, nil)
	table.New() // It takes the same slot.
	defer func() { _ = recover() }()
	table.Fire(id, nil)
	t.Error("a stale event fired its slot's new one")
}

func TestWatchersAreCalledInOrder(t *testing.T) {
	for _, removed := range [][]int{{}, {0}, {1}, {3}, {0, 1, 3}, {3, 2, 1, 0}} {
		table := NewTable(0, 1, 1)
		id := table.New()
		var called []int
		var watches []*Watch
		for i := range 4 {
			watches = append(watches, table.Watch(id, watcherFunc(func(*Failure) { called = append(called, i) })))
		}
		for _, i := range removed {
			table.Unwatch(watches[i])
		}
		table.Fire(id, nil)
		table.Fire(table.New(), nil)
		if want := slices.DeleteFunc([]int{0, 1, 2, 3}, func(i int) bool { return slices.Contains(removed, i) }); !slices.Equal(called, want) {
			t.Errorf("without %v, %v were called", removed, called)
		}
	}
}

func TestFailurePropagatesThroughAMillionEvents(t *testing.T) {
	table := NewTable(0, 1, 8)
	first := table.New()
	last := first
	for range 1_000_000 {
		next := table.New()
		table.Watch(last, watcherFunc(func(f *Failure) { table.Fire(next, f) }))
		last = next
	}
	depth := 0
	table.Watch(last, watcherFunc(func(*Failure) { depth = goruntime.Callers(0, make([]uintptr, 100)) }))
	root := newFailure("root")
	table.Fire(first, root)
	if _, got := table.Result(last); got != root || depth == 0 || depth == 100 || table.Unobserved() != root {
		t.Errorf("the last event has %v, %d frames deep", got, depth)
	}
}

func TestUnobserved(t *testing.T) {
	table := NewTable(0, 1, 2)
	failures := []*Failure{fail(table, newFailure("evicted")), fail(table, newFailure("second")), fail(table, newFailure("third"))}
	for _, want := range failures {
		if got := table.Unobserved(); got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
		want.Observed = true
	}
	if got := table.Unobserved(); got != nil {
		t.Errorf("got %v after all were observed", got)
	}
}

// An evicted failure can still be observed through an event that depends on it.
func TestObservingOneEvictedFailureHidesNoOther(t *testing.T) {
	table := NewTable(0, 1, 2)
	shared, ignored := fail(table, newFailure("shared")), fail(table, newFailure("ignored"))
	for range 3 {
		table.Fire(table.New(), shared)
	}
	if got := table.Unobserved(); got != shared {
		t.Errorf("got %v, want the first failure", got)
	}
	shared.Observed = true
	if table.Unobserved() != ignored {
		t.Errorf("got %v, want %v", table.Unobserved(), ignored)
	}
}

func TestTooManyUnobservedFailuresAreStillReported(t *testing.T) {
	table := NewTable(0, 1, 1)
	var failures []*Failure
	for range 3 * maxUnobserved {
		failures = append(failures, fail(table, newFailure("x")))
	}
	for i, f := range failures {
		f.Observed = i != 2*maxUnobserved
	}
	if got := table.Unobserved(); got == nil || !errors.Is(got, fault.Forgotten) || len(table.unobserved) > maxUnobserved {
		t.Errorf("got %v, with %d failures kept", got, len(table.unobserved))
	}
}

func TestSucceededNeedsNoLock(t *testing.T) {
	table := NewTable(0, 1, 4)
	var failing atomic.Pointer[ID]
	var done atomic.Bool
	var reader sync.WaitGroup
	reader.Go(func() {
		for !done.Load() {
			if id := failing.Load(); id != nil && table.Succeeded(*id) {
				t.Errorf("%v read as a success", *id)
				return
			}
		}
	})
	for i, failure := 0, newFailure("x"); i < 50_000; i++ {
		id := table.New()
		failing.Store(&id)
		table.Fire(id, failure)
		if i%8 == 0 {
			table.New() // The table grows meanwhile.
		}
	}
	done.Store(true)
	reader.Wait()
}

func TestSuccessCostsNoMemory(t *testing.T) {
	table, watcher := NewTable(0, 1, 1), watcherFunc(func(*Failure) {})
	if n := testing.AllocsPerRun(1, func() {
		for range 10 * chunkSlots {
			id := table.New()
			table.Watch(id, watcher)
			table.Fire(id, nil)
		}
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestIDRoundTrip(t *testing.T) {
	id := ID{Number: 1 << 40, Slot: 2, Rank: 3, Incarnation: 4}
	if r := wire.NewReader(AppendID(nil, id)); ReadID(&r) != id || r.End() != nil {
		t.Error("the decoded ID differs")
	}
}
