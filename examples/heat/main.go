// Command heat spreads heat through a cube that is split among the ranks, which
// exchange the faces of their blocks before each step.
//
//	go build ./examples/heat && sluice run -n 8 -nodes 2 -- ./heat -side 64 -steps 100
//
// Each cell is computed in the same way however the cube is split, so the result
// is the same to the bit on any number of ranks.
package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

const haloTag, resultTag = 0, 1

func main() {
	side := flag.Int("side", 48, "cells along each edge of the cube")
	steps := flag.Int("steps", 50, "time steps")
	rt, err := runtime.Init(context.Background(), os.Args[1:])
	if err == nil {
		_ = flag.CommandLine.Parse(rt.Args()) // It exits on an error.
		err = run(context.Background(), rt, *side, *steps)
		if err != nil {
			err = rt.Abort(err) // The other ranks may be waiting for this one.
		}
		err = cmp.Or(err, rt.Close())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "heat:", err)
		os.Exit(runtime.ExitStatus(err))
	}
}

func run(ctx context.Context, rt *runtime.Runtime, side, steps int) error {
	blocks, err := split(side, rt.Size())
	if err != nil {
		return err
	}
	own := blocks[rt.Rank()]
	now, errNow := newField(rt, own)
	next, errNext := newField(rt, own)
	if err := errors.Join(errNow, errNext); err != nil {
		return err
	}
	own.initialize(now.cells)
	for range steps {
		if err := exchangeHalos(ctx, rt, blocks, now.region); err != nil {
			return err
		}
		own.step(next.cells, now.cells)
		now, next = next, now
	}
	return report(ctx, rt, blocks, now.region, side)
}

// A field is a temperature for every cell of a block and of its halo. cells is the region's memory.
type field struct {
	region dma.Region
	cells  []float64
}

func newField(rt *runtime.Runtime, block box) (field, error) {
	region, err := runtime.Alloc[float64](rt, rt.HostMemory(), block.withHalo().shape()...)
	if err != nil {
		return field{}, err
	}
	cells, err := runtime.Slice[float64](rt, region)
	return field{region, cells}, err
}

// exchangeHalos sends each neighbour the face that touches it, and receives that neighbour's face into the halo.
func exchangeHalos(ctx context.Context, rt *runtime.Runtime, blocks []box, region dma.Region) error {
	own := blocks[rt.Rank()]
	var messages []runtime.Event
	for rank, other := range blocks {
		if face, halo := own.faceTowards(other), other.faceTowards(own); face.cells() > 0 {
			messages = append(messages,
				rt.Receive(ctx, rank, haloTag, halo.in(region, own.withHalo()), runtime.Label("halo")),
				rt.Send(ctx, rank, haloTag, face.in(region, own.withHalo()), runtime.Label("halo")))
		}
	}
	return rt.Wait(ctx, messages...)
}

// report makes rank 0 collect the whole cube and print its hash.
func report(ctx context.Context, rt *runtime.Runtime, blocks []box, region dma.Region, side int) error {
	own := blocks[rt.Rank()]
	sent := rt.Send(ctx, 0, resultTag, own.in(region, own.withHalo()))
	if rt.Rank() != 0 {
		return rt.Wait(ctx, sent)
	}
	cube, err := runtime.Alloc[float64](rt, rt.HostMemory(), side, side, side)
	if err != nil {
		return err
	}
	for rank, block := range blocks {
		if err := rt.Wait(ctx, rt.Receive(ctx, rank, resultTag, block.in(cube, box{}))); err != nil {
			return err
		}
	}
	bytes, err := runtime.Slice[byte](rt, cube)
	if err != nil {
		return err
	}
	_, err = fmt.Printf("%d ranks, sha256 %x\n", rt.Size(), sha256.Sum256(bytes))
	return err
}
