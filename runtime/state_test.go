package runtime

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	goruntime "runtime"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

type rankName string

var nameTask = Register("name from the state", func(ctx context.Context, _ []byte) (rankName, error) {
	return State[rankName](FromContext(ctx))
})

func nameOf(rt *Runtime) rankName { return rankName(fmt.Sprint("rank ", rt.Rank())) }

// withSetup describes a simulated job whose ranks have a Setup function.
func withSetup[T any](ranks int, args string, f func(context.Context, *Runtime) (T, error)) spec {
	return spec{ranks: ranks, nodes: ranks, simBytes: 16 << 10, args: args, options: []Option{Setup(f)}}
}

func TestTasksWaitUnderCreditUntilSetupHasReturned(t *testing.T) {
	const tasks = 2000
	var futures []Future[rankName]
	var queued int
	s := withSetup(2, noTimeouts, func(ctx context.Context, rt *Runtime) (rankName, error) {
		if rt.Rank() == 0 {
			futures = append(futures, nameTask.Spawn(ctx, rt, 0, nil))
			for range tasks {
				futures = append(futures, nameTask.Spawn(ctx, rt, 1, make([]byte, 1024)))
			}
			return nameOf(rt), nil
		}
		time.Sleep(time.Second)
		queued = len(rt.core.Ledger.Oldest(tasks, func(op *watchdog.Operation) bool { return op.Wait == watchdog.WaitSetup }))
		return nameOf(rt), nil
	})
	simulate(t, s, func(t *testing.T, j *job) {
		if queued == 0 || queued == tasks {
			t.Errorf("rank 1 held %d of %d tasks during its Setup; want some, but only as many as its credit allows", queued, tasks)
		}
		for i, future := range futures {
			if got, want := must(future.Wait(bg)), nameOf(j.ranks[min(i, 1)]); got != want {
				t.Fatalf("task %d got the state %q, want %q", i, got, want)
			}
		}
	})
}

func TestSetupsRunInOrderAndMayUseCollectives(t *testing.T) {
	own := Setup(func(_ context.Context, rt *Runtime) (dma.Region, error) {
		wantError(t, errorOf(State[[]dma.Region](rt)), ErrInvalid, "has no []dma.Region yet")
		return Alloc[byte](rt, rt.HostMemory(), 1+rt.Rank())
	})
	all := Setup(func(ctx context.Context, rt *Runtime) ([]dma.Region, error) {
		return AllGather(ctx, rt.World(), must(State[dma.Region](rt)))
	})
	simulate(t, spec{ranks: 3, options: []Option{own, all}}, func(t *testing.T, j *job) {
		for _, rt := range j.ranks {
			if got, want := must(State[[]dma.Region](j.ranks[0]))[rt.Rank()], must(State[dma.Region](rt)); got != want {
				t.Errorf("rank 0 has %v for rank %d, want %v", got, rt.Rank(), want)
			}
		}
		wantError(t, errorOf(State[*dma.Region](j.ranks[1])), ErrInvalid, "rank 1 has no state of type *dma.Region", ": dma.Region, []dma.Region")
	})
}

func TestMisusedStateSaysWhatToDo(t *testing.T) {
	simulate(t, spec{ranks: 1}, func(t *testing.T, j *job) {
		wantError(t, errorOf(nameTask.Spawn(bg, j.ranks[0], 0, nil).Wait(bg)), ErrInvalid, "give Init a runtime.Setup whose function returns runtime.rankName")
	})
	wantError(t, errorOf(State[int](FromContext(bg))), ErrInvalid, "the context of a task")
	zero := Setup(func(context.Context, *Runtime) (int, error) { return 0, nil })
	for phrase, options := range map[string][]Option{"two runtime.Setup options make a state of type int": {zero, zero}, "nil function": {Setup[int](nil)}} {
		_, errs := tryJob(t, spec{ranks: 1, options: options})
		wantError(t, errs[0], ErrUsage, phrase)
	}
}

func TestAFailedSetupEndsTheJobWithItsError(t *testing.T) {
	for phrase, fail := range map[string]func() error{
		"runtime.Setup: file does not exist": func() error { return fs.ErrNotExist },
		"ended its goroutine":                func() error { goruntime.Goexit(); return nil },
	} {
		testenv.Bubble(t, func(t *testing.T) {
			var held Future[rankName]
			j, errs := tryJob(t, withSetup(3, "", func(ctx context.Context, rt *Runtime) (rankName, error) {
				switch rt.Rank() {
				case 0:
					held = nameTask.Spawn(ctx, rt, 1, nil)
					return "", nil
				case 1:
					time.Sleep(time.Second)
					return "", fail()
				}
				return "", rt.World().Barrier(ctx)
			}))
			check(t, errs[0])
			if j.ranks[1] != nil || j.ranks[2] != nil || errs[1] != nil && !errors.Is(errs[1], fs.ErrNotExist) {
				t.Errorf("Init returned %v", errs)
			}
			for _, err := range []error{errorOf(held.Wait(bg)), errs[2], j.ranks[0].Close()} {
				wantCulprits(t, verdictOf(t, err, watchdog.Aborted), 1)
				wantPhrases(t, err.Error(), phrase)
			}
			wantOneReport(t, j, "sluice watchdog: cause=aborted culprit=1")
			wantPhrases(t, j.stderr.String(), "state_test.go:")
		})
	}
}

func TestASetupThatWaitsForATaskIsReported(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		j, errs := tryJob(t, withSetup(2, "-wd:idle 30", func(ctx context.Context, rt *Runtime) (rankName, error) {
			if rt.Rank() == 0 {
				return "", nil
			}
			return nameTask.Spawn(ctx, rt, 1, nil).Wait(ctx)
		}))
		report := verdictOf(t, errs[1], watchdog.AppStalled)
		wantCulprits(t, report, 1)
		wantPhrases(t, report.String(), "1 task on rank 1, waiting for Setup to return", "must not wait for a task")
		verdictOf(t, j.ranks[0].Close(), watchdog.AppStalled)
	})
}
