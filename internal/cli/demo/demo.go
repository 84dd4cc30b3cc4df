// Package demo has the workload behind "sluice demo": which copies it makes (plan.go), one
// rank's part in them (exchange.go), and what it counts (result.go).
package demo

import (
	"context"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// Run is collective, and uses the rank's first GPU if it has one. Before each round it
// tells progress how many copies are done.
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
	exchange.tally.onGPU, exchange.tally.pool = noGPU == nil, rt.Stats().Pool
	tallies, err := runtime.AllGather(ctx, rt.World(), exchange.tally)
	if err != nil {
		return Result{}, err
	}
	result := summarize(tallies)
	result.Seconds, result.noGPU = time.Since(began).Seconds(), noGPU
	return result, nil
}

// A tileRack is a round's tiles, and their image in host memory. That is the same
// region unless the tiles are on a GPU.
type tileRack struct {
	tiles, image dma.Region
	cells        []float64
}

func newTileRack(rt *runtime.Runtime, memory dma.Memory) (r tileRack, err error) {
	if r.tiles, err = runtime.Alloc[float64](rt, memory, roundTiles*tileSide, tileSide); err != nil {
		return r, err
	}
	if r.image = r.tiles; memory != rt.HostMemory() {
		if r.image, err = runtime.Alloc[float64](rt, rt.HostMemory(), r.tiles.Shape()...); err != nil {
			return r, err
		}
	}
	r.cells, err = runtime.Slice[float64](rt, r.image)
	return r, err
}

func (r tileRack) tile(slot int) []float64 { return r.cells[slot*tileCells:][:tileCells] }

func tileOf(tiles dma.Region, slot int) (dma.Region, error) {
	return tiles.Sub([]int{slot * tileSide, 0}, []int{(slot + 1) * tileSide, tileSide})
}

// A tileExchange is one rank's part of the demo.
type tileExchange struct {
	rt      *runtime.Runtime
	out, in tileRack
	racks   []rackHandles
	tally   tally
}

type rackHandles struct{ out, in dma.Region }

func newTileExchange(ctx context.Context, rt *runtime.Runtime, memory dma.Memory) (x *tileExchange, err error) {
	x = &tileExchange{rt: rt}
	if x.out, err = newTileRack(rt, memory); err != nil {
		return nil, err
	}
	if x.in, err = newTileRack(rt, memory); err != nil {
		return nil, err
	}
	x.racks, err = runtime.AllGather(ctx, rt.World(), rackHandles{out: x.out.tiles, in: x.in.tiles})
	return x, err
}

func (x *tileExchange) roundCopies() int { return roundTiles * x.rt.Size() }

// round does the copies from number first on, as many as the racks hold.
func (x *tileExchange) round(ctx context.Context, first int) error {
	rt := x.rt
	copies := planTiles(first, min(first+x.roundCopies(), Copies), rt.Size())
	for number, c := range copies {
		if c.src == rt.Rank() {
			stamp(x.out.tile(c.slot), number)
		}
	}
	if err := x.mirror(ctx, x.out.tiles, x.out.image); err != nil {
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
	x.tally.add(before, rt.Stats())

	if err := rt.World().Barrier(ctx); err != nil {
		return err
	}
	if err := x.mirror(ctx, x.in.image, x.in.tiles); err != nil {
		return err
	}
	for number, c := range copies {
		if c.dst == rt.Rank() && isIntact(x.in.tile(c.slot), number) {
			x.tally.intact++
		}
	}
	return nil
}

func (x *tileExchange) request(ctx context.Context, c tileCopy) (runtime.Event, error) {
	src, err := tileOf(x.racks[c.src].out, c.slot)
	if err != nil {
		return runtime.Event{}, err
	}
	dst, err := tileOf(x.racks[c.dst].in, c.slot)
	if err != nil {
		return runtime.Event{}, err
	}
	if c.requester != c.src && c.requester != c.dst {
		x.tally.thirdParty++
	}
	return x.rt.Copy(ctx, dst, src, runtime.Label("tile")), nil
}

// mirror copies between a rack's tiles and their image, if those differ.
func (x *tileExchange) mirror(ctx context.Context, dst, src dma.Region) error {
	if dst == src {
		return nil
	}
	return x.rt.Wait(ctx, x.rt.Copy(ctx, dst, src, runtime.Label("mirror")))
}
