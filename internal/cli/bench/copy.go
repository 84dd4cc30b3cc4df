package bench

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/runtime"
)

// Copy measures copies of Size bytes from each sending rank to the next, with Window copies in flight.
type Copy struct {
	Size, Window int
	// Buffers is the number of source buffers and of destination buffers, and is at most Window. Backlog is the number
	// of further copies that wait for an event during the whole measurement.
	Buffers, Backlog int
	Memory           Memory
	Style            Style
}

// Header implements [Measurement].
func (Copy) Header() string { return rateHeader("copy", "copies") }

// BytesPerRank implements [Measurement].
func (b Copy) BytesPerRank(int) float64 {
	return copyBytes(b.Size)*float64(b.Buffers) + eventBytes*float64(b.Window-b.Buffers+b.Backlog)
}

// Run implements [Measurement].
func (b Copy) Run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (Result, error) {
	src, err := newArray[byte](ctx, rt, b.Memory, b.Buffers, b.Size)
	if err != nil {
		return nil, err
	}
	dst, err := newArray[byte](ctx, rt, b.Memory, b.Buffers, b.Size)
	if err != nil {
		return nil, err
	}
	previous, next := ringNeighbors(rt)
	pairs, err := layerPairs(dst.ofRank[next], src.region, 0, 0, 0, b.Buffers)
	if err != nil {
		return nil, err
	}

	t := trial{source: src.mirror, destination: dst.mirror}
	if sendsInRing(rt, rt.Rank()) {
		t.prepare = func(p phase) { pattern{rt.Rank(), next, p.number}.fill(src.elements) }
		t.send = func(p phase) (sample, error) { return b.Style.repeat(ctx, rt, pairs, b.Window, p.duration) }
	}
	if sendsInRing(rt, previous) {
		t.check = func(p phase, _ []sample) error {
			return pattern{previous, rt.Rank(), p.number}.verify(dst.elements, b.Size)
		}
	}
	release := func() error { return nil }
	if t.send != nil && b.Backlog > 0 {
		release = holdCopies(ctx, rt, pairs[0], b.Backlog)
	}
	samples, err := t.run(ctx, rt, duration)
	releaseErr := release()
	if err := cmp.Or(err, releaseErr); err != nil {
		return nil, err
	}
	// Every rank's backlog must complete before its destination is freed.
	if err := rt.World().Barrier(ctx); err != nil {
		return nil, err
	}
	return newRate(samples, b.Size, b.Window), errors.Join(src.free(ctx, rt), dst.free(ctx, rt))
}
