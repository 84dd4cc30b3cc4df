package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/runtime"
)

// Allreduce measures sums of Size bytes of float32 over all ranks, out of place, with Window in flight.
type Allreduce struct {
	Size, Window int
	Memory       Memory
}

// Header implements [Measurement].
func (Allreduce) Header() string { return rateHeader("sum", "sums") }

// BytesPerRank implements [Measurement].
func (b Allreduce) BytesPerRank(int) float64 { return copyBytes(b.Size) * float64(b.Window) }

// Run implements [Measurement].
func (b Allreduce) Run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (Result, error) {
	count := b.Size / FloatBytes
	src, err := newArray[float32](ctx, rt, b.Memory, b.Window*count)
	if err != nil {
		return nil, err
	}
	dst, err := newArray[float32](ctx, rt, b.Memory, b.Window*count)
	if err != nil {
		return nil, err
	}
	pairs := blockPairs(dst.region, src.region, b.Window, count)
	path, err := pathToNext(ctx, rt, dst.ofRank, src.region, count)
	if err != nil {
		return nil, err
	}
	world, events := rt.World(), make([]runtime.Event, b.Window)
	samples, err := trial{
		source: src.mirror, destination: dst.mirror,
		prepare: func(p phase) { termsOf(rt.Rank(), p).fill(src.elements) },
		send: func(p phase) (sample, error) {
			return lockstep{b.Window, 1, path}.repeat(ctx, rt, p.duration, func() error {
				for i, pair := range pairs {
					events[i] = world.AllReduce(ctx, pair.dst, pair.src, runtime.Sum)
				}
				return rt.Wait(ctx, events...)
			})
		},
		check: func(p phase, _ []sample) error { return b.check(dst.elements, rt.Size(), p) },
	}.run(ctx, rt, duration)
	if err != nil {
		return nil, err
	}
	return newRate(samples, b.Size, b.Window), errors.Join(src.free(ctx, rt), dst.free(ctx, rt))
}

func (b Allreduce) check(sums []float32, ranks int, p phase) error {
	var want terms
	for rank := range ranks {
		want = want.plus(termsOf(rank, p))
	}
	if !want.match(sums) {
		return fmt.Errorf("the all-reduce of %d B gave a wrong sum", b.Size)
	}
	return nil
}
