// Command heat-cuda spreads heat over a plate that is cut into one strip for each
// rank's GPU. It launches a kernel of its own between halo exchanges, and checks the
// result to the bit against a serial loop.
//
//	examples/heat-cuda/build.sh && sluice run -n 4 -nodes 2 -- ./heat-cuda -side 512 -steps 100
//
// A GPU task sets the first temperatures. The steps run on the program's own stream,
// which RecordStream and HoldStream order against the copies. With
// CUDA_MODULE_LOADING=EAGER, each kernel is launched before its halo has arrived.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

func main() {
	side := flag.Int("side", 256, "cells along each edge of the plate")
	steps := flag.Uint("steps", 100, "time steps")
	rt, err := runtime.Init(context.Background(), os.Args[1:])
	if err == nil {
		_ = flag.CommandLine.Parse(rt.Args()) // It exits on an error.
		err = cmp.Or(run(context.Background(), rt, *side, *steps), rt.Close())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "heat-cuda:", err)
		os.Exit(runtime.ExitStatus(err))
	}
}

type warming struct {
	cells  dma.Region
	column int
}

var warm = runtime.Register("warm", func(ctx context.Context, w warming) (struct{}, error) {
	cells, err := gridOf(runtime.FromContext(ctx), w.cells)
	if err != nil {
		return struct{}{}, err
	}
	stream, _ := runtime.TaskStream(ctx)
	return struct{}{}, kernels.warm(stream, cells, w.column)
})

func run(ctx context.Context, rt *runtime.Runtime, side int, steps uint) error {
	switch {
	case kernels == nil:
		return errors.New("this build has no kernels; make one with examples/heat-cuda/build.sh, which needs nvcc")
	case side < rt.Size():
		return fmt.Errorf("%w: a plate of side %d is too small for %d ranks; raise -side", runtime.ErrUsage, side, rt.Size())
	}
	memories, err := rt.GPUMemories()
	if err != nil {
		return err
	}
	memory := memories[0]
	ordinal, _ := memory.GPU()
	stream, err := kernels.open(ordinal)
	if err != nil {
		return err
	}
	now, err := newPlate(ctx, rt, memory, side)
	if err != nil {
		return err
	}
	next, err := newPlate(ctx, rt, memory, side)
	if err != nil {
		return err
	}

	computed := warm.Spawn(ctx, rt, rt.Rank(), warming{now.cells, now.start(rt.Rank())}, runtime.OnGPU(memory)).Event()
	for range steps {
		inputs := now.exchangeHalos(ctx, computed)
		if err := rt.HoldStream(ctx, memory, stream, inputs...); err != nil {
			return err
		}
		if err := kernels.step(ordinal, stream, next.grid, now.grid); err != nil {
			return err
		}
		// HoldStream releases the stream even if an input fails, so wait for the inputs to see the error. The wait also
		// keeps this loop at most one step ahead of the GPU.
		if err := rt.Wait(ctx, inputs...); err != nil {
			return err
		}
		computed = rt.RecordStream(ctx, memory, stream)
		now, next = next, now
	}

	cells, err := now.gather(ctx, computed)
	if err != nil || rt.Rank() != 0 {
		return err
	}
	if err := compare(cells, serial(side, steps), side); err != nil {
		return err
	}
	_, err = fmt.Printf("%d ranks, %dx%d cells, %d steps: the same to the bit as a serial loop\n", rt.Size(), side, side, steps)
	return err
}
