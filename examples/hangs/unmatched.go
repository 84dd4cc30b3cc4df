package main

import (
	"context"

	"github.com/sluice/sluice/runtime"
)

// wrongTag uses the step as the tag. Rank 0 counts its steps from 1, and rank 1 from 0.
func wrongTag(ctx context.Context, rt *runtime.Runtime) error {
	var residual float64
	switch rt.Rank() {
	case 0:
		return rt.Wait(ctx, runtime.SendValue(ctx, rt, 1, 1, residual))
	case 1:
		return rt.Wait(ctx, runtime.ReceiveValue(ctx, rt, 0, 0, &residual))
	}
	return nil
}

// missingSignal has rank 0 wait for four signals from each other rank. The last rank has only three parts.
func missingSignal(ctx context.Context, rt *runtime.Runtime) error {
	const parts = 4
	arrived, err := rt.NewCounter("parts", rt.World().Ranks()[1:]...)
	if err != nil {
		return err
	}
	arrived, err = runtime.Broadcast(ctx, rt.World(), 0, arrived)
	switch {
	case err != nil:
		return err
	case rt.Rank() == 0:
		return rt.Wait(ctx, rt.Reached(ctx, arrived, parts*uint64(rt.Size()-1)))
	case rt.Rank() == rt.Size()-1:
		return rt.Wait(ctx, rt.Add(ctx, arrived, parts-1))
	}
	return rt.Wait(ctx, rt.Add(ctx, arrived, parts))
}
