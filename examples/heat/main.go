// Command heat spreads heat through a cube that is split among the ranks, which
// exchange the faces of their blocks before each step.
//
//	go build ./examples/heat && sluice run -n 8 -nodes 2 -- ./heat -side 64 -steps 100
//
// Each cell is computed in the same way however the cube is split, so the result
// is the same to the bit on any number of ranks.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "heat:", err)
		os.Exit(runtime.ExitStatus(err))
	}
}

func run(ctx context.Context) (err error) {
	rt, err := runtime.Init(ctx, os.Args[1:])
	if err != nil {
		return err
	}
	defer func() {
		// Abort ends the other ranks too. A usage error needs no Abort, because every rank detects it.
		if err != nil && !errors.Is(err, runtime.ErrUsage) {
			err = rt.Abort(err)
		}
		if closed := rt.Close(); err == nil {
			err = closed
		}
	}()
	side := flag.Int("side", 48, "cells along each edge of the cube")
	steps := flag.Int("steps", 50, "time steps")
	if err := flag.CommandLine.Parse(rt.Args()); err != nil {
		return err
	}
	blocks, err := split(*side, rt.Size())
	if err != nil {
		return err
	}

	// The steps alternate between two fields, so that a neighbour can fill the halo of one field while this rank still
	// reads the other.
	own := blocks[rt.Rank()]
	var fields [2]field
	for i := range fields {
		fields[i], err = newField(ctx, rt, blocks)
		if err != nil {
			return err
		}
	}
	own.initialize(fields[0].cells)
	for step := range *steps {
		now, next := fields[step%2], fields[(step+1)%2]
		if err := now.exchangeHalos(ctx, rt); err != nil {
			return err
		}
		own.step(next.cells, now.cells)
	}
	return report(ctx, rt, blocks, fields[max(*steps, 0)%2], *side)
}

// A field is a temperature for every cell.
type field struct {
	// regions holds every rank's block, including its halo. cells is the memory of this rank's region.
	regions []dma.Region
	cells   []float64
	// faces are the parts of this rank's block that lie in other ranks' halos.
	faces []face
}

type face struct{ dst, src dma.Region }

func newField(ctx context.Context, rt *runtime.Runtime, blocks []box) (f field, err error) {
	own := blocks[rt.Rank()]
	region, err := runtime.Alloc[float64](rt, rt.HostMemory(), own.withHalo().shape()...)
	if err != nil {
		return f, err
	}
	f.cells, err = runtime.Slice[float64](rt, region)
	if err != nil {
		return f, err
	}
	f.regions, err = runtime.AllGather(ctx, rt.World(), region)
	if err != nil {
		return f, err
	}
	for rank, other := range blocks {
		shared, touches := own.faceTowards(other)
		if !touches {
			continue
		}
		var next face
		next.src, err = shared.in(region, own.withHalo())
		if err != nil {
			return f, err
		}
		next.dst, err = shared.in(f.regions[rank], other.withHalo())
		if err != nil {
			return f, err
		}
		f.faces = append(f.faces, next)
	}
	return f, nil
}

func (f field) exchangeHalos(ctx context.Context, rt *runtime.Runtime) error {
	var copies []runtime.Event
	for _, face := range f.faces {
		copies = append(copies, rt.Copy(ctx, face.dst, face.src, runtime.Label("halo")))
	}
	if err := rt.Wait(ctx, copies...); err != nil {
		return err
	}
	return rt.World().Barrier(ctx)
}

// report makes rank 0 gather the whole cube and print its hash.
func report(ctx context.Context, rt *runtime.Runtime, blocks []box, f field, side int) error {
	if err := rt.World().Barrier(ctx); err != nil || rt.Rank() != 0 {
		return err
	}
	cube, err := runtime.Alloc[float64](rt, rt.HostMemory(), side, side, side)
	if err != nil {
		return err
	}
	var copies []runtime.Event
	for rank, block := range blocks {
		src, err := block.in(f.regions[rank], block.withHalo())
		if err != nil {
			return err
		}
		dst, err := block.in(cube, box{})
		if err != nil {
			return err
		}
		copies = append(copies, rt.Copy(ctx, dst, src, runtime.Label("gather")))
	}
	if err := rt.Wait(ctx, copies...); err != nil {
		return err
	}
	bytes, err := runtime.Slice[byte](rt, cube)
	if err != nil {
		return err
	}
	_, err = fmt.Printf("%d ranks, sha256 %x\n", rt.Size(), sha256.Sum256(bytes))
	return err
}
