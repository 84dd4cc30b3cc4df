package main

import (
	"context"
	"errors"

	"github.com/sluice/sluice/runtime"
)

// earlyReturn has rank 1 return an error before it triggers the events that the others wait for.
func earlyReturn(ctx context.Context, rt *runtime.Runtime) error {
	ready, err := runtime.AllGather(ctx, rt.World(), rt.NewUserEvent("input ready"))
	if err != nil {
		return err
	}
	if rt.Rank() == 1 {
		return errors.New("cannot open input.1")
	}
	return rt.Wait(ctx, ready[rt.Rank()].Event())
}

// abort corrects earlyReturn: it calls Abort, which ends the whole job with the error.
func abort(ctx context.Context, rt *runtime.Runtime) error {
	if err := earlyReturn(ctx, rt); err != nil {
		return rt.Abort(err)
	}
	return nil
}
