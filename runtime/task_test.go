package runtime

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	goruntime "runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/task"
	"github.com/sluice/sluice/internal/task/codec"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/untyped"
)

func TestTaskRunsWhereItIsSentWithACopyOfItsArgument(t *testing.T) {
	onEveryNetwork(t, spec{ranks: 3}, func(_ *testing.T, j *job) {
		j.all(func(rt *Runtime) error {
			for rank := range rt.Size() {
				sent := taskValue{text: "héllo", Cells: []float64{1, 2.5}, Region: j.zeros(rt.Rank(), 3), Nested: [2][]string{{"a", ""}, {"b"}}}
				gate := rt.NewUserEvent("")
				future := stampTask.Spawn(bg, rt, rank, sent, After(gate.Event()))
				want := fmt.Sprint(taskValue{rank, sent.text, sent.Cells, sent.Region, sent.Nested})
				sent.Cells[0] = -1
				rt.Trigger(bg, gate)
				for range 2 {
					got, err := future.Wait(bg)
					if err != nil || fmt.Sprint(got) != want {
						return fmt.Errorf("got %v, %w; want %v", got, err, want)
					}
					got.Cells[1] = -1
				}
			}
			return nil
		})
	})
}

func TestArgumentsAndResultsOfEverySizeArriveIntact(t *testing.T) {
	onEveryNetwork(t, spec{ranks: 2, args: "-gex:obcount 1 -gex:obsize 4k"}, func(t *testing.T, j *job) {
		sizes := []int{0, 1, 100_000, 1<<20 + 1}
		for size := 4000; size < 4100; size++ {
			sizes = append(sizes, size)
		}
		var futures []Future[[]byte]
		for _, size := range sizes {
			futures = append(futures, echoTask.Spawn(bg, j.ranks[0], 1, testenv.Noise(uint64(size), size)))
		}
		for i, size := range sizes {
			if got, err := futures[i].Wait(bg); err != nil || !bytes.Equal(got, testenv.Noise(uint64(size), size)) {
				t.Fatalf("an argument of %d B came back as %d B, %v", size, len(got), err)
			}
		}
	})
}

func TestBadSpawnsAreRefused(t *testing.T) {
	rt := newJob(t, spec{ranks: 2}).ranks[0]
	for _, rank := range []int{-1, 2} {
		wantError(t, rt.Wait(bg, emptyTask.Spawn(bg, rt, rank, none{}).Event()), ErrInvalid, "task empty", "use one from 0 to 1")
	}
	_, err := echoTask.Spawn(bg, rt, 1, make([]byte, task.MaxValueBytes+1)).Wait(bg)
	wantError(t, err, ErrInvalid, "its argument has", "put the data in a region")
	_, err = zerosTask.Spawn(bg, rt, 1, task.MaxValueBytes+1).Wait(bg)
	wantError(t, err, ErrInvalid, "its result has", "put the data in a region")
	_, err = Future[int]{}.Wait(bg)
	wantError(t, err, ErrHandle, "zero Future")
	if FromContext(bg) != nil {
		t.Error("a context that is no task's gave a Runtime")
	}
}

func TestBadRegistrationsPanic(t *testing.T) {
	for phrase, register := range map[string]func(){
		"task_test.go":          func() { Register("empty", func(context.Context, int) (int, error) { return 0, nil }) },
		"a name and a function": func() { Register[int, int]("nil", nil) },
		"map[int]int":           func() { Register("map", func(context.Context, map[int]int) (int, error) { return 0, nil }) },
		"*int":                  func() { Register("pointer", func(context.Context, int) ([]*int, error) { return nil, nil }) },
	} {
		func() {
			defer func() { wantPhrases(t, fmt.Sprint(recover()), "cannot register task", phrase) }()
			register()
		}()
	}
}

func TestRanksThatDifferInTheirTasksAreNamed(t *testing.T) {
	rt := newJob(t, spec{ranks: 2}).ranks[0]
	// This builds the Task that Register would have returned in a different program.
	foreign := func(name, signature string) error {
		d := untyped.Task{Definition: task.Definition{Name: name, Signature: signature}, Argument: &untyped.Type{}}
		d.Identify()
		return rt.Wait(bg, (&Task[none, none]{definition: d, argument: codec.For[none](), result: codec.For[none]()}).Spawn(bg, rt, 1, none{}).Event())
	}
	wantError(t, foreign("absent", "func(a) b"), ErrMismatch, "absent on rank 1", "rank 1 has registered no task of that name", "echo, ")
	wantError(t, foreign("fib", "func(a) b"), ErrMismatch, "rank 0 spawned it as func(a) b", "rank 1 has registered it as "+fibTask.definition.Signature)
}

var lateTasks atomic.Int32

// Only the registry's own synchronization orders Register before the task's run. The race detector checks that.
func TestTaskCanBeSpawnedWhileItIsBeingRegistered(t *testing.T) {
	rt := newJob(t, spec{ranks: 2}).ranks[0]
	name := fmt.Sprint("late ", lateTasks.Add(1))
	foreign := &Task[int, int]{argument: codec.For[int](), result: codec.For[int]()}
	foreign.definition.Name = name
	foreign.definition.SetTypes(must(typeFor[int]("")), must(typeFor[int]("")))
	go Register(name, func(_ context.Context, n int) (int, error) { return n + 1, nil })
	got, err := foreign.Spawn(bg, rt, 1, 41).Wait(bg)
	for err != nil && strings.Contains(err.Error(), "no task of that name") {
		got, err = foreign.Spawn(bg, rt, 1, 41).Wait(bg)
	}
	if got != 42 || err != nil {
		t.Errorf("got %d, %v", got, err)
	}
}

func explode() { panic("boom") }

func TestTaskFailureReachesItsWaiterAndItsDependents(t *testing.T) {
	j := newJob(t, spec{ranks: 3, args: "-ll:cpu 1"})
	for _, c := range []struct {
		fail    func(context.Context, *Runtime) error
		kind    error
		phrases []string
	}{
		{func(context.Context, *Runtime) error { return errors.New("no luck") }, ErrTask, []string{"no luck", "task_test.go"}},
		{func(context.Context, *Runtime) error { explode(); return nil }, ErrTask, []string{"panic: boom", "runtime.explode", "task_test.go"}},
		{func(context.Context, *Runtime) error { goruntime.Goexit(); return nil }, ErrTask, []string{"Goexit"}},
		{func(_ context.Context, rt *Runtime) error { return fmt.Errorf("mine: %w", rt.Free(dma.Region{})) }, ErrHandle, []string{"mine: "}},
		{func(context.Context, *Runtime) error { return errors.New(strings.Repeat("x", 1<<20) + "end") }, ErrTask, []string{"[...]", "xend"}},
	} {
		for rank := range 2 {
			rt := j.ranks[0]
			failed := spawnFunc(bg, rt, rank, c.fail, Label("doomed"))
			var ran atomic.Bool
			dependent := spawnFunc(bg, j.ranks[2], 1, func(context.Context, *Runtime) error { ran.Store(true); return nil }, After(failed))
			wantError(t, rt.Wait(bg, failed), c.kind, append(c.phrases, fmt.Sprintf(`"doomed" on rank %d`, rank))...)
			wantError(t, j.ranks[2].Wait(bg, dependent), c.kind, `"doomed"`)
			if ran.Load() {
				t.Error("a task ran after its precondition had failed")
			}
			check(t, rt.Wait(bg, spawnFunc(bg, rt, rank, nothing)))
		}
	}
}

func TestHigherPrioritiesStartFirst(t *testing.T) {
	for rank := range 2 {
		simulate(t, spec{ranks: 2, args: "-ll:cpu 1"}, func(t *testing.T, j *job) {
			rt, release := j.ranks[0], make(chan none)
			events := []Event{spawnFunc(bg, rt, rank, blockOn(release))}
			time.Sleep(time.Second)
			var order []int
			for i, priority := range []int{0, -5, 1 << 40, 3, 0, 3} {
				events = append(events, spawnFunc(bg, rt, rank, func(context.Context, *Runtime) error {
					order = append(order, i)
					return nil
				}, Priority(priority)))
			}
			time.Sleep(time.Second)
			close(release)
			check(t, rt.Wait(bg, events...))
			if want := []int{2, 3, 5, 0, 4, 1}; !slices.Equal(order, want) {
				t.Errorf("ran in the order %v, want %v", order, want)
			}
		})
	}
}

func TestWaitingTasksGiveUpTheirWorkers(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-ll:cpu 2"}, func(t *testing.T, j *job) {
		rt, gate := j.ranks[0], j.ranks[0].NewUserEvent("")
		var running, most, waiting atomic.Int64
		compute := func() {
			now := running.Add(1)
			time.Sleep(time.Millisecond)
			for seen := most.Load(); now > seen && !most.CompareAndSwap(seen, now); {
				seen = most.Load()
			}
			running.Add(-1)
		}
		var events []Event
		for range 200 {
			events = append(events, spawnFunc(bg, rt, 1, func(ctx context.Context, rt *Runtime) error {
				compute()
				defer compute()
				waiting.Add(1)
				derived, cancel := context.WithTimeout(ctx, time.Hour)
				defer cancel()
				return rt.Wait(derived, gate.Event())
			}))
		}
		time.Sleep(time.Second)
		if waiting.Load() != 200 {
			t.Errorf("%d of 200 tasks have started", waiting.Load())
		}
		rt.Trigger(bg, gate)
		check(t, rt.Wait(bg, events...))
		if most.Load() != 2 {
			t.Errorf("%d tasks ran at once under -ll:cpu 2", most.Load())
		}
	})
}

func TestTasksRecurseAcrossRanks(t *testing.T) {
	for _, args := range []string{"-ll:cpu 1", "-ll:cpu 3 -ll:inflight 16 -gex:obcount 1"} {
		onEveryNetwork(t, spec{ranks: 3, args: args}, func(t *testing.T, j *job) {
			if got, err := fibTask.Spawn(bg, j.ranks[0], 1, 19).Wait(bg); got != 4181 || err != nil {
				t.Errorf("fib(19) = %d, %v", got, err)
			}
		})
	}
}

func TestTaskMayWaitOnSeveralGoroutines(t *testing.T) {
	onEveryNetwork(t, spec{ranks: 2, args: "-ll:cpu 1 -ll:inflight 4"}, func(t *testing.T, j *job) {
		var done atomic.Int64
		check(t, j.ranks[0].Wait(bg, spawnFunc(bg, j.ranks[0], 1, func(ctx context.Context, rt *Runtime) error {
			var wg sync.WaitGroup
			for i := range 16 {
				wg.Go(func() {
					for range 20 {
						if _, err := emptyTask.Spawn(ctx, rt, i%2, none{}).Wait(ctx); err == nil {
							done.Add(1)
						}
					}
				})
			}
			wg.Wait()
			return nil
		})))
		if done.Load() != 320 {
			t.Errorf("%d of 320 nested tasks succeeded", done.Load())
		}
	})
}

func TestCancelEndsATaskInAnyState(t *testing.T) {
	for rank := range 2 {
		simulate(t, spec{ranks: 3, args: "-ll:cpu 1"}, func(t *testing.T, j *job) {
			rt, release := j.ranks[0], make(chan none)
			var cause error
			running := spawnFunc(bg, rt, rank, func(ctx context.Context, _ *Runtime) error {
				<-ctx.Done()
				cause = context.Cause(ctx)
				<-release
				return nil
			})
			never := func(context.Context, *Runtime) error { panic("a canceled task ran") }
			queued, blocked := spawnFunc(bg, rt, rank, never), spawnFunc(bg, rt, rank, never, After(rt.NewUserEvent("").Event()))
			long := echoTask.Spawn(bg, rt, rank, make([]byte, 1<<20)).Event()
			time.Sleep(time.Second)

			check(t, rt.Wait(bg, rt.Cancel(queued, blocked, long)))
			safe := j.ranks[2].Cancel(running)
			for _, e := range []Event{running, queued, blocked, long} {
				wantError(t, rt.Wait(bg, e), ErrCanceled)
			}
			if !pending(rt, safe, time.Second) || !pending(rt, MemorySafe(rt.Wait(bg, running)), time.Second) {
				t.Error("a task's memory was called safe while it ran")
			}
			close(release)
			check(t, rt.Wait(bg, safe))
			wantError(t, cause, ErrCanceled)

			finished := spawnFunc(bg, rt, rank, nothing)
			check(t, rt.Wait(bg, finished))
			check(t, rt.Wait(bg, rt.Cancel(finished), finished))
		})
	}
}

func TestTaskJoinsItsRequestersTrace(t *testing.T) {
	rt := newJob(t, spec{ranks: 2}).ranks[0]
	ctx := trace.ContextWithSpanContext(bg, trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{7}, SpanID: trace.SpanID{9}}))
	var got trace.TraceID
	check(t, rt.Wait(bg, spawnFunc(ctx, rt, 1, func(ctx context.Context, rt *Runtime) error {
		return rt.Wait(ctx, spawnFunc(ctx, rt, 0, func(ctx context.Context, _ *Runtime) error {
			got = trace.SpanContextFromContext(ctx).TraceID()
			return nil
		}))
	})))
	if got != (trace.TraceID{7}) {
		t.Errorf("a nested task is in trace %v", got)
	}
}
