package runtime

import (
	"bytes"
	"context"
	"errors"
	goruntime "runtime"
	"sync"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// Each check is made after a copy has succeeded, because the first copy maps memory and so does not take the fast path.
func TestFastPathCopiesKeepEveryCheck(t *testing.T) {
	j := newJob(t, spec{ranks: 2})
	rt := j.ranks[0]
	ended, cancel := context.WithCancel(bg)
	cancel()
	var late []func() Event
	for name, prepare := range map[string]func(dst, src dma.Region) func(context.Context, ...OpOption) Event{
		"plain": func(dst, src dma.Region) func(context.Context, ...OpOption) Event {
			return func(ctx context.Context, options ...OpOption) Event { return rt.Copy(ctx, dst, src, options...) }
		},
		"planned": func(dst, src dma.Region) func(context.Context, ...OpOption) Event {
			return must(rt.PlanCopy(dst, src)).Start
		},
	} {
		for rank, want := range []string{"memcpy", "mapped"} {
			dst, src, before := j.zeros(rank, 8), j.filled(0, 1, 8), rt.Stats()
			start := prepare(dst, src)
			var path dma.Path
			check(t, rt.Wait(bg, start(bg), start(bg), start(bg, RecordPath(&path))))
			if s := rt.Stats(); path.String() != want || s.Started != before.Started+3 || s.Paths[want] != before.Paths[want]+3 {
				t.Errorf("%s: the path is %v, and the counts went from %+v to %+v", name, path, before, s)
			}

			j.store(src, testenv.Noise(2, 8))
			gate := rt.NewUserEvent("")
			held := start(bg, After(gate.Event()))
			wantError(t, rt.Wait(bg, start(ended)), context.Canceled)
			j.want(dst, testenv.Noise(1, 8))
			check(t, rt.Wait(bg, Event{}, rt.Trigger(bg, gate), held))
			j.want(dst, testenv.Noise(2, 8))

			check(t, j.ranks[rank].Free(dst))
			successor := j.zeros(rank, 8)
			wantError(t, rt.Wait(bg, Event{}, start(bg)), ErrHandle, "destination")
			j.want(successor, make([]byte, 8))
			start = prepare(successor, src)
			late = append(late, func() Event { return start(bg) })
		}
	}
	check(t, errors.Join(j.close()...))
	for _, start := range late {
		wantError(t, rt.Wait(bg, start()), ErrClosed)
	}
}

func TestPlansAreRefusedWhenCopiesAre(t *testing.T) {
	planned := func(t *testing.T) (*job, *Runtime, *Plan) {
		j := newJob(t, spec{ranks: 2})
		rt := j.ranks[0]
		plan := must(rt.PlanCopy(j.zeros(1, 8), j.zeros(0, 8)))
		check(t, rt.Wait(bg, plan.Start(bg)))
		return j, rt, plan
	}
	t.Run("after a verdict", func(t *testing.T) {
		j, rt, plan := planned(t)
		defer j.abandon()
		unharmed := must(rt.PlanCopy(j.zeros(0, 8), j.zeros(0, 8)))
		rt.core.ApplyVerdict(&watchdog.Report{Cause: watchdog.PeerStalled, Culprits: []int{1}}, false)
		verdictOf(t, rt.Wait(bg, plan.Start(bg)), watchdog.PeerStalled)
		check(t, rt.Wait(bg, unharmed.Start(bg)))
	})
	t.Run("during Close", func(t *testing.T) {
		j, rt, plan := planned(t)
		go func() { _ = rt.Close() }()
		for rt.core.SubmitError(0, 1) == nil {
			goruntime.Gosched()
		}
		wantError(t, rt.Wait(bg, plan.Start(bg)), ErrClosed)
		check(t, errors.Join(j.close()...))
	})
}

func TestFastPathCopiesAreCountedFromManyGoroutines(t *testing.T) {
	const goroutines, copies = 24, 2000
	j := newJob(t, spec{ranks: 2})
	rt, src := j.ranks[0], j.filled(0, 1, 8)
	var wg sync.WaitGroup
	for range goroutines {
		dst := j.zeros(1, 8)
		wg.Go(func() {
			for range copies {
				if err := rt.Wait(bg, rt.Copy(bg, dst, src)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if rt.Stats().Started != goroutines*copies || rt.Stats().Paths["mapped"] != goroutines*copies {
		t.Errorf("%+v", rt.Stats())
	}
}

// The waiting goroutine and the copy threads take chunks from opposite ends of a copy.
func TestChunksCoverACopyWithoutGapOrOverlap(t *testing.T) {
	j := newJob(t, spec{ranks: 2})
	rt := j.ranks[0]
	for _, size := range []int{32<<10 + 1, 128 << 10, 256<<10 + 1, 512 << 10, 1<<20 - 1, 3<<20 + 77} {
		// The test uses a sum, because a chunk that is added twice changes the result and one that is copied twice does
		// not.
		sum, ones := j.zeros(0, size), j.store(j.zeros(1, size), bytes.Repeat([]byte{1}, size))
		gate := rt.NewUserEvent("")
		events := make([]Event, 10)
		for i := range events {
			events[i] = Reduce[uint8](bg, rt, sum, ones, Sum, After(gate.Event()))
		}
		check(t, rt.Wait(bg, append(events, rt.Trigger(bg, gate))...))
		j.want(sum, bytes.Repeat([]byte{10}, size))
	}
}
