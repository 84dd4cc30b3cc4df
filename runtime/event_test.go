package runtime

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/task/codec"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestHandlesHoldNoPointer(t *testing.T) {
	for _, handle := range []reflect.Type{reflect.TypeFor[Event](), reflect.TypeFor[dma.Region]()} {
		if !codec.Flat(handle) {
			t.Errorf("%v holds a pointer", handle)
		}
	}
}

func TestPreconditionsOrderCopiesAcrossRanks(t *testing.T) {
	simulate(t, spec{ranks: 4}, func(t *testing.T, j *job) {
		hops := []dma.Region{j.filled(0, 1, 999), j.zeros(1, 999), j.zeros(2, 999), j.zeros(3, 999)}
		j.hold(1, true)
		first := j.ranks[0].Copy(bg, hops[1], hops[0])
		second := j.ranks[3].Copy(bg, hops[2], hops[1], After(first))
		merged := j.ranks[2].Merge(bg, Event{}, second, first)
		third := j.ranks[0].Copy(bg, hops[3], hops[2], After(Event{}, merged))
		if !pending(j.ranks[3], third, 5*time.Second) || j.ranks[3].Stats().Started != 0 {
			t.Error("a copy did not wait for its precondition")
		}
		j.hold(1, false)
		check(t, j.ranks[3].Wait(bg, third))
		j.want(hops[3], testenv.Noise(1, 999))
	})
}

func TestFailureReachesEveryDependent(t *testing.T) {
	j := newJob(t, spec{ranks: 3, nodes: 3})
	freed, dst := j.zeros(1, 8), j.zeros(2, 8)
	check(t, j.ranks[1].Free(freed))
	root := j.ranks[0].Copy(bg, freed, j.zeros(0, 8), Label("root"))
	merged := j.ranks[1].Merge(bg, root, j.ranks[1].Copy(bg, j.zeros(0, 8), j.zeros(1, 8)))
	last := j.ranks[2].Copy(bg, dst, j.filled(2, 1, 8), After(merged))
	for _, rt := range j.ranks {
		wantError(t, rt.Wait(bg, last), ErrHandle, `copy 0:1 "root" (requested by rank 0), rank 0 host -> rank 1 host: destination`)
	}
	j.want(dst, make([]byte, 8))
}

func TestWaitsForRemoteEventsMayExceedTheCredit(t *testing.T) {
	simulate(t, spec{ranks: 3}, func(t *testing.T, j *job) {
		src, dst := j.zeros(0, 1), j.zeros(1, 1)
		j.hold(1, true)
		events := make([]Event, 5000)
		for i := range events {
			events[i] = j.ranks[0].Copy(bg, dst, src)
		}
		merged := j.ranks[2].Merge(bg, events...)
		// This wait must succeed although the subscriptions to unfired events exceed the credit.
		local := j.ranks[0].Copy(bg, j.zeros(2, 1), src)
		check(t, j.ranks[2].Wait(bg, local))
		j.hold(1, false)
		check(t, j.ranks[2].Wait(bg, merged))
	})
}

func TestEventOfAnotherJobIsRefused(t *testing.T) {
	j, other := newJob(t, spec{ranks: 2}), newJob(t, spec{ranks: 3, nodes: 3})
	for _, rt := range other.ranks {
		foreign := rt.Copy(bg, other.zeros(1, 8), other.zeros(0, 8))
		wantError(t, j.ranks[0].Wait(bg, foreign), ErrHandle, "not an event of this job")
	}
}

func TestContextBoundsAdmissionOnly(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-ll:inflight 1"}, func(t *testing.T, j *job) {
		rt, src, dst, spare := j.ranks[0], j.filled(0, 1, 8), j.zeros(1, 8), j.zeros(1, 8)
		j.hold(1, true)
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		admitted := rt.Copy(ctx, dst, src)
		err := rt.Wait(bg, rt.Copy(ctx, spare, src))
		wantError(t, err, ErrNotSubmitted, "-ll:inflight 1")
		wantError(t, err, context.DeadlineExceeded)
		wantError(t, rt.Wait(bg, rt.Copy(ctx, j.zeros(0, 8), src)), ErrNotSubmitted)
		j.hold(1, false)
		check(t, rt.Wait(bg, admitted))
		j.want(dst, testenv.Noise(1, 8))
		j.want(spare, make([]byte, 8))
	})
}

func TestManyGoroutinesShareARank(t *testing.T) {
	for _, nodes := range []int{1, 2} {
		j := newJob(t, spec{ranks: 2, nodes: nodes, args: "-ll:inflight 5 -gex:obcount 1"})
		var wg sync.WaitGroup
		for i := range 16 {
			size := 1 << (4 + i)
			rt, src, via, dst := j.ranks[i%2], j.filled(0, uint64(i), size), j.zeros(1, size), j.zeros(0, size)
			wg.Go(func() {
				for range 20 {
					if err := rt.Wait(bg, rt.Copy(bg, dst, via, After(rt.Copy(bg, via, src)))); err != nil {
						t.Error(err)
					}
				}
			})
			defer j.want(dst, testenv.Noise(uint64(i), size))
		}
		wg.Wait()
	}
}

func TestAWaitThatGivesUpSaysWhatItWaitedFor(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		rt, gate, remote := j.ranks[0], j.ranks[0].NewUserEvent("gate"), j.ranks[1].NewUserEvent("")
		copied := rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8), After(gate.Event()), Label("halo"))
		task := awaitTask.Spawn(bg, rt, 1, gate.Event())
		for phrase, wait := range map[string]func(context.Context) error{
			`copy 0:2 "halo" (requested by rank 0), rank 0 host -> rank 1 host, which comes after user event 0:1 "gate", from event_test.go`: func(ctx context.Context) error {
				return rt.Wait(ctx, Event{}, copied)
			},
			`which comes 2 operations after user event 0:1`: func(ctx context.Context) error { return rt.Wait(ctx, rt.Merge(bg, copied)) },
			"event 1:1: awaited from rank 1":                func(ctx context.Context) error { return rt.Wait(ctx, remote.Event()) },
			"await on rank 1, waits on rank 1": func(ctx context.Context) error {
				_, err := task.Wait(ctx)
				return err
			},
			"waiting for a step from rank 1": rt.World().Barrier,
		} {
			ctx, cancel := context.WithTimeout(bg, time.Second)
			wantError(t, wait(ctx), context.DeadlineExceeded, phrase)
			cancel()
		}
		check(t, errors.Join(j.ranks[1].World().Barrier(bg), rt.Wait(bg, rt.Trigger(bg, gate), rt.Trigger(bg, remote))))
	})
}

func TestCanceledWaitForAnotherRanksEventSaysWhatItWas(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:idle 5"}, func(t *testing.T, j *job) {
		ctx, cancel := context.WithCancel(bg)
		defer time.AfterFunc(time.Second, cancel).Stop()
		wantError(t, j.ranks[0].Wait(ctx, j.ranks[1].NewUserEvent("request").Event()), context.Canceled, "while waiting for event 1:")
		time.Sleep(time.Minute)
	})
}
