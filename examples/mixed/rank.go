// Command mixed is rank 0 of a job whose other ranks are c/rank.c and rank.py. The script build says how to run it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

const cRank, pythonRank = 1, 2

// A request has the signature {Region,float64}.
type request struct {
	numbers dma.Region
	scale   float64
}

// All three ranks register a task of this name and these types, each in its own language.
var scaledSum = runtime.Register("scaled sum", func(ctx context.Context, r request) (float64, error) {
	numbers, err := runtime.Slice[float64](runtime.FromContext(ctx), r.numbers)
	var sum float64
	for _, number := range numbers {
		sum += number
	}
	return r.scale * sum, err
})

func main() {
	ctx := context.Background()
	rt, err := runtime.Init(ctx, os.Args[1:])
	if err == nil {
		err = work(ctx, rt)
		if err != nil {
			err = rt.Abort(err)
		} else {
			err = rt.Close()
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "Go:", err)
	}
	os.Exit(runtime.ExitStatus(err))
}

func work(ctx context.Context, rt *runtime.Runtime) error {
	numbers, received := []float64{1, 2, 3}, make([]float64, 3)
	own, errOwn := runtime.Attach(rt, numbers, 3)
	inbox, errInbox := runtime.Attach(rt, received, 3)
	if err := errors.Join(errOwn, errInbox); err != nil {
		return err
	}
	inboxes, err := runtime.AllGather(ctx, rt.World(), inbox)
	if err != nil {
		return err
	}

	// Each rank enters the all-reduce only after its copy, so every inbox is full once that has completed.
	copied := rt.Copy(ctx, inboxes[cRank], own)
	if err := rt.Wait(ctx, rt.World().AllReduce(ctx, own, own, runtime.Sum, runtime.After(copied))); err != nil {
		return err
	}
	fmt.Printf("Go received %g %g %g, and its totals are %g %g %g\n", received[0], received[1], received[2], numbers[0], numbers[1], numbers[2])

	fromC, errC := scaledSum.Spawn(ctx, rt, cRank, request{inboxes[cRank], 0.5}).Wait(ctx)
	fromPython, errPython := scaledSum.Spawn(ctx, rt, pythonRank, request{inboxes[pythonRank], 0.5}).Wait(ctx)
	if err := errors.Join(errC, errPython); err != nil {
		return err
	}
	fmt.Printf("Go asked for half a sum: C says %g, and Python says %g\n", fromC, fromPython)
	return nil
}
