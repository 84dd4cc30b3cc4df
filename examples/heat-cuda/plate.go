package main

import (
	"context"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// A plate holds a temperature for every cell. Each rank has a strip of the columns, with a halo of one cell on every
// side. The halo cells outside the plate stay at zero.
type plate struct {
	rt     *runtime.Runtime
	side   int
	strips []strip
	// cells is this rank's strip without the halo, and grid is the same for a kernel.
	cells dma.Region
	grid  grid
	// expected is how many columns the neighbours should have copied to this rank's halo so far.
	expected uint64
}

// A strip is what a rank's neighbours need in order to fill its halo. arrived counts their copies.
type strip struct {
	region  dma.Region
	arrived runtime.Counter
}

func newPlate(ctx context.Context, rt *runtime.Runtime, memory dma.Memory, side int) (*plate, error) {
	p, rank := &plate{rt: rt, side: side}, rt.Rank()
	region, err := runtime.Alloc[float64](rt, memory, side+2, p.start(rank+1)-p.start(rank)+2)
	if err != nil {
		return nil, err
	}
	arrived, err := rt.NewCounter("halo")
	if err != nil {
		return nil, err
	}
	p.strips, err = runtime.AllGather(ctx, rt.World(), strip{region, arrived})
	if err != nil {
		return nil, err
	}
	p.cells = p.columns(rank, p.start(rank), p.start(rank+1))
	p.grid, err = gridOf(rt, p.cells)
	return p, err
}

// start returns the first column of a rank's strip.
func (p *plate) start(rank int) int { return p.side * rank / p.rt.Size() }

// columns returns the view of a rank's strip, including its halo, that holds the plate's columns from lo up to hi.
func (p *plate) columns(rank, lo, hi int) dma.Region {
	shift := 1 - p.start(rank)
	return p.strips[rank].region.Rows(1, 1+p.side).Range(1, lo+shift, hi+shift)
}

// exchangeHalos copies this rank's outermost columns to its neighbours once they have been computed. It returns the
// events that the next kernel must wait for.
//
// It is safe to overwrite a neighbour's halo, because the steps alternate between two plates. The neighbour last read
// this halo two steps ago, before it sent the columns that our last step waited for. For the same reason, one neighbour
// cannot signal a plate's counter twice while the other has yet to.
func (p *plate) exchangeHalos(ctx context.Context, computed runtime.Event) []runtime.Event {
	rt, rank, inputs := p.rt, p.rt.Rank(), []runtime.Event{computed}
	for neighbour, column := range map[int]int{rank - 1: p.start(rank), rank + 1: p.start(rank+1) - 1} {
		if neighbour >= 0 && neighbour < rt.Size() {
			dst, src := p.columns(neighbour, column, column+1), p.columns(rank, column, column+1)
			signal := runtime.Signal(p.strips[neighbour].arrived)
			inputs = append(inputs, rt.Copy(ctx, dst, src, runtime.After(computed), signal, runtime.Label("halo")))
			p.expected++
		}
	}
	return append(inputs, rt.Reached(ctx, p.strips[rank].arrived, p.expected))
}

// gather returns all the cells to rank 0, once each rank has computed its own.
func (p *plate) gather(ctx context.Context, computed runtime.Event) ([]float64, error) {
	const tag = 0
	rt := p.rt
	sent := rt.Send(ctx, 0, tag, p.cells, runtime.After(computed))
	if rt.Rank() != 0 {
		return nil, rt.Wait(ctx, sent)
	}
	whole, err := runtime.Alloc[float64](rt, rt.HostMemory(), p.side, p.side)
	if err != nil {
		return nil, err
	}
	for rank := range p.strips {
		if err := rt.Wait(ctx, rt.Receive(ctx, rank, tag, whole.Range(1, p.start(rank), p.start(rank+1)))); err != nil {
			return nil, err
		}
	}
	return runtime.Slice[float64](rt, whole)
}
