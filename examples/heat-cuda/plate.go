package main

import (
	"context"
	"errors"
	"slices"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// A plate holds a temperature for every cell. Each rank has a strip of the columns, with a halo of one cell on every
// side. The halo cells outside the plate stay at zero.
type plate struct {
	rt     *runtime.Runtime
	side   int
	strips []dma.Region
	// cells is this rank's strip without the halo, and grid is the same for a kernel.
	cells dma.Region
	grid  grid
}

func newPlate(ctx context.Context, rt *runtime.Runtime, memory dma.Memory, side int) (*plate, error) {
	p, rank := &plate{rt: rt, side: side}, rt.Rank()
	strip, err := runtime.Alloc[float64](rt, memory, side+2, p.start(rank+1)-p.start(rank)+2)
	if err != nil {
		return nil, err
	}
	p.strips, err = runtime.AllGather(ctx, rt.World(), strip)
	if err != nil {
		return nil, err
	}
	p.cells, err = p.columns(rank, p.start(rank), p.start(rank+1))
	if err != nil {
		return nil, err
	}
	p.grid, err = gridOf(rt, p.cells)
	return p, err
}

// start returns the first column of a rank's strip.
func (p *plate) start(rank int) int { return p.side * rank / p.rt.Size() }

// columns returns the view of a rank's strip, including its halo, that holds the plate's columns from lo up to hi.
func (p *plate) columns(rank, lo, hi int) (dma.Region, error) {
	shift := 1 - p.start(rank)
	return p.strips[rank].Sub([]int{1, lo + shift}, []int{1 + p.side, hi + shift})
}

// exchangeHalos copies this rank's outermost columns to its neighbours once they have been computed. It returns the
// events that the next kernel must wait for.
//
// It is safe to overwrite a neighbour's halo, because the steps alternate between two plates. The neighbour last read
// this halo two steps ago, before it sent the columns that our last step waited for.
func (p *plate) exchangeHalos(ctx context.Context, computed runtime.Event) ([]runtime.Event, error) {
	rt, rank, own := p.rt, p.rt.Rank(), []runtime.Event{computed}
	for neighbour, column := range map[int]int{rank - 1: p.start(rank), rank + 1: p.start(rank+1) - 1} {
		if neighbour < 0 || neighbour == rt.Size() {
			continue
		}
		src, srcErr := p.columns(rank, column, column+1)
		dst, dstErr := p.columns(neighbour, column, column+1)
		if err := errors.Join(srcErr, dstErr); err != nil {
			return nil, err
		}
		own = append(own, rt.Copy(ctx, dst, src, runtime.After(computed), runtime.Label("halo")))
	}
	// An event is a plain value, which any rank can wait for.
	all, err := runtime.AllGather(ctx, rt.World(), own)
	if err != nil {
		return nil, err
	}
	return slices.Concat(all[max(rank-1, 0):min(rank+2, len(all))]...), nil
}

// gather returns all the cells to rank 0, once each rank has computed its own.
func (p *plate) gather(ctx context.Context, computed runtime.Event) ([]float64, error) {
	rt := p.rt
	ready, err := runtime.AllGather(ctx, rt.World(), computed)
	if err != nil || rt.Rank() != 0 {
		return nil, err
	}
	whole, err := runtime.Alloc[float64](rt, rt.HostMemory(), p.side, p.side)
	if err != nil {
		return nil, err
	}
	var copies []runtime.Event
	for rank := range p.strips {
		lo, hi := p.start(rank), p.start(rank+1)
		src, srcErr := p.columns(rank, lo, hi)
		dst, dstErr := whole.Sub([]int{0, lo}, []int{p.side, hi})
		if err := errors.Join(srcErr, dstErr); err != nil {
			return nil, err
		}
		copies = append(copies, rt.Copy(ctx, dst, src, runtime.After(ready[rank]), runtime.Label("gather")))
	}
	if err := rt.Wait(ctx, copies...); err != nil {
		return nil, err
	}
	return runtime.Slice[float64](rt, whole)
}
