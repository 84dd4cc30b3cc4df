package bench

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/runtime"
)

// Alltoall measures exchanges in which every rank sends Size bytes to every rank. Window exchanges are in flight.
type Alltoall struct {
	Size, Window int
	Memory       Memory
	// If Copies is set, an exchange is a one-sided copy to each rank and a barrier, instead of the collective.
	Copies bool
}

// Header implements [Measurement].
func (Alltoall) Header() string { return rateHeader("exchange", "exchanges") }

// BytesPerRank implements [Measurement].
func (b Alltoall) BytesPerRank(ranks int) float64 {
	return copyBytes(b.Size) * float64(b.Window) * float64(ranks)
}

// Run implements [Measurement].
func (b Alltoall) Run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (Result, error) {
	// Each array has a block for each rank, for each exchange of a window.
	out, err := newArray[byte](ctx, rt, b.Memory, b.Window*rt.Size()*b.Size)
	if err != nil {
		return nil, err
	}
	in, err := newArray[byte](ctx, rt, b.Memory, b.Window*rt.Size()*b.Size)
	if err != nil {
		return nil, err
	}
	path, err := pathToNext(ctx, rt, in.ofRank, out.region, b.Size)
	if err != nil {
		return nil, err
	}
	exchanges := b.byCollective(ctx, rt, in, out)
	if b.Copies {
		exchanges = b.byCopies(ctx, rt, in, out)
	}
	samples, err := trial{
		source: out.mirror, destination: in.mirror,
		prepare: func(p phase) {
			for block := range b.Window * rt.Size() {
				b.patternOf(block, rt.Rank(), block%rt.Size(), rt.Size(), p).fill(b.block(out.elements, block))
			}
		},
		send: func(p phase) (sample, error) {
			return lockstep{b.Window, 1, path}.repeat(ctx, rt, p.duration, exchanges)
		},
		check: func(p phase, _ []sample) error { return b.check(in.elements, rt.Rank(), rt.Size(), p) },
	}.run(ctx, rt, duration)
	if err != nil {
		return nil, err
	}
	r := newRate(samples, b.Size, b.Window)
	r.BytesPerSecond *= float64(rt.Size() - 1)
	return r, errors.Join(out.free(ctx, rt), in.free(ctx, rt))
}

// byCollective returns a function that runs one window of exchanges with AllToAll.
func (b Alltoall) byCollective(ctx context.Context, rt *runtime.Runtime, in, out array[byte]) func() error {
	pairs, events := blockPairs(in.region, out.region, b.Window, rt.Size()*b.Size), make([]runtime.Event, b.Window)
	return func() error {
		for i, pair := range pairs {
			events[i] = rt.World().AllToAll(ctx, pair.dst, pair.src)
		}
		return rt.Wait(ctx, events...)
	}
}

// byCopies returns a function that runs one window of exchanges with one-sided copies. A rank needs the barrier to
// learn that the others' copies have arrived.
func (b Alltoall) byCopies(ctx context.Context, rt *runtime.Runtime, in, out array[byte]) func() error {
	// Each rank copies to the next rank first and to itself last, so that they do not all copy to rank 0 at once.
	var pairs []copyPair
	for step := range rt.Size() {
		to := (rt.Rank() + 1 + step) % rt.Size()
		for exchange := range b.Window {
			dst, src := (exchange*rt.Size()+rt.Rank())*b.Size, (exchange*rt.Size()+to)*b.Size
			pairs = append(pairs, copyPair{in.ofRank[to].Rows(dst, dst+b.Size), out.region.Rows(src, src+b.Size)})
		}
	}
	events := make([]runtime.Event, len(pairs))
	return func() error {
		submitCopies(ctx, rt, pairs, events)
		if err := rt.Wait(ctx, events...); err != nil {
			return err
		}
		return rt.World().Barrier(ctx)
	}
}

func (b Alltoall) block(memory []byte, block int) []byte { return memory[block*b.Size:][:b.Size] }

// patternOf returns what one rank sends to another in the exchange that a block belongs to.
func (b Alltoall) patternOf(block, from, to, ranks int, p phase) pattern {
	return pattern{from, to, p.number*b.Window + block/ranks}
}

func (b Alltoall) check(in []byte, self, ranks int, p phase) error {
	for block := range b.Window * ranks {
		if err := b.patternOf(block, block%ranks, self, ranks, p).verify(b.block(in, block), b.Size); err != nil {
			return err
		}
	}
	return nil
}
