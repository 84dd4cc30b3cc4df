package main

import (
	"context"
	"time"

	"github.com/sluice/sluice/runtime"
)

var solve = runtime.Register("solve", func(ctx context.Context, needs runtime.Event) (struct{}, error) {
	return struct{}{}, runtime.FromContext(ctx).Wait(ctx, needs)
})

// deadlock makes the pressure task wait for the velocity task, and the velocity task for the pressure task.
func deadlock(ctx context.Context, rt *runtime.Runtime) error {
	if rt.Rank() != 0 {
		return nil
	}
	velocityKnown := rt.NewUserEvent("velocity known")
	pressure := solve.Spawn(ctx, rt, 1, velocityKnown.Event(), runtime.Label("pressure"))
	velocity := solve.Spawn(ctx, rt, 2, pressure.Event(), runtime.Label("velocity"))
	return rt.Wait(ctx, rt.Trigger(ctx, velocityKnown, runtime.After(velocity.Event())))
}

// mismatch lets a rank with no work skip a collective.
func mismatch(ctx context.Context, rt *runtime.Runtime) error {
	if cells := rt.Size() - 1 - rt.Rank(); cells > 0 {
		if _, err := runtime.AllReduce(ctx, rt.World(), cells, runtime.Sum); err != nil {
			return err
		}
	}
	return rt.World().Barrier(ctx)
}

func forgottenEvent(ctx context.Context, rt *runtime.Runtime) error {
	if rt.Rank() != 1 {
		return nil
	}
	loaded := rt.NewUserEvent("input loaded")
	_, err := solve.Spawn(ctx, rt, 2, loaded.Event(), runtime.Label("pressure")).Wait(ctx)
	return err
}

var load = runtime.Register("load", func(ctx context.Context, _ struct{}) (struct{}, error) {
	return struct{}{}, readInput(ctx)
})

// readInput simulates a read from a file server that no longer answers.
func readInput(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(time.Hour):
		return nil
	}
}

func endlessTask(ctx context.Context, rt *runtime.Runtime) error {
	if rt.Rank() != 0 {
		return nil
	}
	_, err := load.Spawn(ctx, rt, 1, struct{}{}, runtime.Label("mesh")).Wait(ctx)
	return err
}

func absentRank(ctx context.Context, rt *runtime.Runtime) error {
	if rt.Rank() == rt.Size()-1 {
		if err := readInput(ctx); err != nil {
			return err
		}
	}
	return rt.World().Barrier(ctx)
}

// groupOrder has every rank enter the barrier with its right neighbour first.
func groupOrder(ctx context.Context, rt *runtime.Runtime) error {
	for _, step := range []int{1, rt.Size() - 1} {
		other := (rt.Rank() + step) % rt.Size()
		pair, err := rt.Group("pair", min(rt.Rank(), other), max(rt.Rank(), other))
		if err != nil {
			return err
		}
		if err := pair.Barrier(ctx); err != nil {
			return err
		}
	}
	return nil
}
