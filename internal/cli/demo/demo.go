// Package demo implements the workload of "sluice demo". plan.go decides which copies are made and what data they
// carry, demo.go runs one rank's share of them, and result.go adds up and formats the counts. Each copy moves one tile,
// which is a small square of float64.
package demo

import (
	"context"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// Run runs the demo on the rank's first GPU, or in host memory if the rank has none. It is collective. Before each
// round it calls progress with the number of copies done.
func Run(ctx context.Context, rt *runtime.Runtime, progress func(done int)) (Result, error) {
	gpus, noGPU := rt.GPUMemories()
	memory := rt.HostMemory()
	if noGPU == nil {
		memory = gpus[0]
	}
	exchange, err := newTileExchange(ctx, rt, memory)
	if err != nil {
		return Result{}, err
	}
	began := time.Now()
	for first := 0; first < Copies; first += exchange.roundCopies() {
		progress(first)
		if err := exchange.round(ctx, first); err != nil {
			return Result{}, err
		}
	}
	exchange.counts.onGPU = noGPU == nil
	exchange.counts.pool = rt.Stats().Pool
	all, err := runtime.AllGather(ctx, rt.World(), exchange.counts)
	if err != nil {
		return Result{}, err
	}
	result := summarize(all)
	result.Seconds = time.Since(began).Seconds()
	result.noGPU = noGPU
	return result, nil
}

// A tileArray holds the tiles of one round. host is their copy in host memory, and cells is the memory of that copy.
// Unless the tiles are on a GPU, tiles and host are the same region.
type tileArray struct {
	tiles, host dma.Region
	cells       []float64
}

func newTileArray(rt *runtime.Runtime, memory dma.Memory) (r tileArray, err error) {
	r.tiles, err = runtime.Alloc[float64](rt, memory, roundTiles*tileSide, tileSide)
	if err != nil {
		return r, err
	}
	r.host = r.tiles
	if memory != rt.HostMemory() {
		r.host, err = runtime.Alloc[float64](rt, rt.HostMemory(), r.tiles.Shape()...)
		if err != nil {
			return r, err
		}
	}
	r.cells, err = runtime.Slice[float64](rt, r.host)
	return r, err
}

func (r tileArray) tile(slot int) []float64 { return r.cells[slot*tileCells:][:tileCells] }

func tileOf(tiles dma.Region, slot int) (dma.Region, error) {
	return tiles.Sub([]int{slot * tileSide, 0}, []int{(slot + 1) * tileSide, tileSide})
}

// A tileExchange is one rank's part of the demo.
type tileExchange struct {
	rt      *runtime.Runtime
	out, in tileArray
	ofRank  []rankRegions
	counts  rankCounts
}

type rankRegions struct{ out, in dma.Region }

func newTileExchange(ctx context.Context, rt *runtime.Runtime, memory dma.Memory) (x *tileExchange, err error) {
	x = &tileExchange{rt: rt}
	x.out, err = newTileArray(rt, memory)
	if err != nil {
		return nil, err
	}
	x.in, err = newTileArray(rt, memory)
	if err != nil {
		return nil, err
	}
	x.ofRank, err = runtime.AllGather(ctx, rt.World(), rankRegions{out: x.out.tiles, in: x.in.tiles})
	return x, err
}

func (x *tileExchange) roundCopies() int { return roundTiles * x.rt.Size() }

// round runs and verifies as many copies as the tile arrays hold, starting with copy number first.
func (x *tileExchange) round(ctx context.Context, first int) error {
	rt := x.rt
	copies := planTiles(first, min(first+x.roundCopies(), Copies), rt.Size())
	for number, c := range copies {
		if c.src == rt.Rank() {
			stamp(x.out.tile(c.slot), number)
		}
	}
	if err := x.mirror(ctx, x.out.tiles, x.out.host); err != nil {
		return err
	}
	if err := rt.World().Barrier(ctx); err != nil {
		return err
	}

	before := rt.Stats()
	var events []runtime.Event
	for _, c := range copies {
		if c.requester == rt.Rank() {
			event, err := x.request(ctx, c)
			if err != nil {
				return err
			}
			events = append(events, event)
		}
	}
	if err := rt.Wait(ctx, events...); err != nil {
		return err
	}
	x.counts.add(before, rt.Stats())

	if err := rt.World().Barrier(ctx); err != nil {
		return err
	}
	if err := x.mirror(ctx, x.in.host, x.in.tiles); err != nil {
		return err
	}
	for number, c := range copies {
		if c.dst == rt.Rank() && isIntact(x.in.tile(c.slot), number) {
			x.counts.intact++
		}
	}
	return nil
}

func (x *tileExchange) request(ctx context.Context, c tileCopy) (runtime.Event, error) {
	src, err := tileOf(x.ofRank[c.src].out, c.slot)
	if err != nil {
		return runtime.Event{}, err
	}
	dst, err := tileOf(x.ofRank[c.dst].in, c.slot)
	if err != nil {
		return runtime.Event{}, err
	}
	if c.requester != c.src && c.requester != c.dst {
		x.counts.thirdParty++
	}
	return x.rt.Copy(ctx, dst, src, runtime.Label("tile")), nil
}

// mirror copies between an array's tiles and their host copy, unless the two are the same region.
func (x *tileExchange) mirror(ctx context.Context, dst, src dma.Region) error {
	if dst == src {
		return nil
	}
	return x.rt.Wait(ctx, x.rt.Copy(ctx, dst, src, runtime.Label("mirror")))
}
