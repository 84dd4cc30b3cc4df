package bench

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/runtime"
)

// signalBytes is the size of each copy in [Signal].
const signalBytes = 8

// Signal measures round trips between two ranks, with Window in flight. Rank 0 copies to rank 1, which learns of that
// from a counter, and copies the same bytes back in the same way.
type Signal struct {
	Window int
	Memory Memory
}

// Header implements [Measurement].
func (Signal) Header() string { return rateHeader("trip", "trips") }

// BytesPerRank implements [Measurement].
func (b Signal) BytesPerRank(int) float64 { return copyBytes(signalBytes) * float64(b.Window) }

// Run implements [Measurement].
func (b Signal) Run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (Result, error) {
	out, err := newArray[byte](ctx, rt, b.Memory, b.Window*signalBytes)
	if err != nil {
		return nil, err
	}
	in, err := newArray[byte](ctx, rt, b.Memory, b.Window*signalBytes)
	if err != nil {
		return nil, err
	}
	path, err := pathToNext(ctx, rt, in.ofRank, out.region, signalBytes)
	if err != nil {
		return nil, err
	}
	_, peer := ringNeighbors(rt)
	arrived, err := rt.NewCounter("bench signal", peer)
	if err != nil {
		return nil, err
	}
	counters, err := runtime.AllGather(ctx, rt.World(), arrived)
	if err != nil {
		return nil, err
	}

	first, src := rt.Rank() == 0, in.region
	if first {
		src = out.region
	}
	pairs, signal := blockPairs(in.ofRank[peer], src, b.Window, signalBytes), runtime.Signal(counters[peer])
	copies, expected := make([]runtime.Event, b.Window), uint64(0)
	// No rank waits for its own copies, because a reply proves that they arrived, and a failed one fails the counter.
	roundTrips := func() error {
		if first {
			submitCopies(ctx, rt, pairs, copies, signal)
		}
		expected += uint64(b.Window)
		err := rt.Wait(ctx, rt.Reached(ctx, arrived, expected))
		if err == nil && !first {
			submitCopies(ctx, rt, pairs, copies, signal)
		}
		return err
	}
	samples, err := trial{
		source: out.mirror, destination: in.mirror,
		prepare: func(p phase) { pattern{sender: rt.Rank(), phase: p.number}.fill(out.elements) },
		send: func(p phase) (sample, error) {
			s, err := lockstep{b.Window, 1, path}.repeat(ctx, rt, p.duration, roundTrips)
			if err != nil {
				return sample{}, err
			}
			return s, rt.Wait(ctx, copies...)
		},
		check: func(p phase, _ []sample) error { return pattern{phase: p.number}.verify(in.elements, signalBytes) },
	}.run(ctx, rt, duration)
	if err != nil {
		return nil, err
	}
	return newRate(samples, signalBytes, b.Window), errors.Join(out.free(ctx, rt), in.free(ctx, rt))
}
