package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

const side = 30

// tiles holds a rank's tile, which is a small square array, and the place on every rank to which it is copied.
type tiles struct {
	rt     *runtime.Runtime
	own    dma.Region
	places []dma.Region
}

func newTiles(ctx context.Context, rt *runtime.Runtime) (*tiles, error) {
	own, err := runtime.Alloc[float64](rt, rt.HostMemory(), side, side)
	if err != nil {
		return nil, err
	}
	inbox, err := runtime.Alloc[float64](rt, rt.HostMemory(), rt.Size()*side, side)
	if err != nil {
		return nil, err
	}
	places, err := runtime.AllGather(ctx, rt.World(), inbox)
	for i := 0; err == nil && i < len(places); i++ {
		places[i], err = places[i].Sub([]int{rt.Rank() * side, 0}, []int{(rt.Rank() + 1) * side, side})
	}
	return &tiles{rt: rt, own: own, places: places}, err
}

// send copies the tile to the given ranks, and waits until it has arrived.
func (t *tiles) send(ctx context.Context, ranks ...int) error {
	var copies []runtime.Event
	for _, rank := range ranks {
		copies = append(copies, t.rt.Copy(ctx, t.places[rank], t.own, runtime.Label("halo")))
	}
	return t.rt.Wait(ctx, copies...)
}

// allToAll is a correct program. It hangs only if the flags leave it too few output buffers.
func allToAll(ctx context.Context, rt *runtime.Runtime) error {
	t, err := newTiles(ctx, rt)
	if err != nil {
		return err
	}
	return t.send(ctx, rt.World().Ranks()...)
}

// busy is a correct program, which copies until its input ends. The user injects a fault from outside.
func busy(ctx context.Context, rt *runtime.Runtime) error {
	t, err := newTiles(ctx, rt)
	if err != nil {
		return err
	}
	inputEnded := watchInput(rt)
	// A round has many copies, so that a copy is probably in flight when the fault occurs.
	const roundCopies = 100
	for round := 0; ; round++ {
		for range roundCopies {
			if err := t.send(ctx, (rt.Rank()+1)%rt.Size()); err != nil {
				return err
			}
		}
		ended, err := runtime.AllReduce(ctx, rt.World(), inputEnded.Load(), runtime.Sum)
		if err == nil && round == 0 {
			announce(rt)
		}
		if err != nil || ended > 0 {
			return err
		}
	}
}

// betweenGPUs is a correct program, which copies between two GPUs until its input ends.
func betweenGPUs(ctx context.Context, rt *runtime.Runtime) error {
	memories, err := rt.GPUMemories()
	if err != nil {
		return err
	}
	tile, err := runtime.Alloc[float64](rt, memories[0], side, side)
	if err != nil {
		return err
	}
	tiles, err := runtime.AllGather(ctx, rt.World(), tile)
	for inputEnded := watchInput(rt); rt.Rank() == 0 && err == nil; {
		err = rt.Wait(ctx, rt.Copy(ctx, tiles[2], tiles[1], runtime.Label("halo")))
		if inputEnded.Load() > 0 {
			break
		}
	}
	return err
}

// watchInput returns a number that becomes 1 on rank 0 when its input ends.
func watchInput(rt *runtime.Runtime) *atomic.Int32 {
	ended := new(atomic.Int32)
	if rt.Rank() == 0 {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin) // An error ends the input too.
			ended.Store(1)
		}()
	}
	return ended
}

// announce prints the rank's process ID, so that the user can send it a signal.
func announce(rt *runtime.Runtime) { fmt.Printf("rank %d is process %d\n", rt.Rank(), os.Getpid()) }
