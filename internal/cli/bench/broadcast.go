package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/runtime"
)

// Broadcast measures broadcasts of Size bytes of float32 to all ranks, with Window in flight. The next rank is the root
// of the next broadcast, so that no root can run ahead of the others.
type Broadcast struct {
	Size, Window int
	Memory       Memory
}

// Header implements [Measurement].
func (Broadcast) Header() string { return rateHeader("broadcast", "broadcasts") }

// BytesPerRank implements [Measurement].
func (b Broadcast) BytesPerRank(int) float64 {
	return (copyBytes(0) + float64(b.Size)) * float64(b.Window)
}

// Run implements [Measurement].
func (b Broadcast) Run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (Result, error) {
	count := b.Size / FloatBytes
	buffers, err := newArray[float32](ctx, rt, b.Memory, b.Window*count)
	if err != nil {
		return nil, err
	}
	pairs := blockPairs(buffers.region, buffers.region, b.Window, count)
	path, err := pathToNext(ctx, rt, buffers.ofRank, buffers.region, count)
	if err != nil {
		return nil, err
	}
	world, events := rt.World(), make([]runtime.Event, b.Window)
	samples, err := trial{
		source: buffers.mirror, destination: buffers.mirror,
		prepare: func(p phase) {
			for i := range b.Window {
				termsOf(rt.Rank(), p).fill(buffers.elements[i*count:][:count])
			}
		},
		send: func(p phase) (sample, error) {
			// In every batch, each rank is the root equally often.
			turn := 0
			return lockstep{b.Window, rt.Size(), path}.repeat(ctx, rt, p.duration, func() error {
				for i, pair := range pairs {
					events[i] = world.Broadcast(ctx, b.root(i, turn, rt.Size(), p), pair.dst)
				}
				turn++
				return rt.Wait(ctx, events...)
			})
		},
		check: func(p phase, _ []sample) error { return b.check(buffers.elements, rt.Size(), p) },
	}.run(ctx, rt, duration)
	if err != nil {
		return nil, err
	}
	return newRate(samples, b.Size, b.Window), buffers.free(ctx, rt)
}

// root returns the root of a buffer's broadcast in one turn. The two phases start at different roots.
func (Broadcast) root(buffer, turn, ranks int, p phase) int {
	return (buffer + turn + p.number) % ranks
}

// check returns an error unless each buffer holds the data of its first root, which all later roots pass on.
func (b Broadcast) check(buffers []float32, ranks int, p phase) error {
	count := b.Size / FloatBytes
	for i := range b.Window {
		root := b.root(i, 0, ranks, p)
		if !termsOf(root, p).match(buffers[i*count:][:count]) {
			return fmt.Errorf("the broadcast of %d B from rank %d did not arrive intact", b.Size, root)
		}
	}
	return nil
}
