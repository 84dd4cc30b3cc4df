package bench

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/runtime"
)

// Alltoall measures exchanges in which every rank copies Size bytes to every rank. Window exchanges are in flight.
type Alltoall struct {
	Size, Window int
	Memory       Memory
}

// Header implements [Measurement].
func (Alltoall) Header() string { return rateHeader("exchange", "exchanges") }

// BytesPerRank implements [Measurement].
func (b Alltoall) BytesPerRank(ranks int) float64 {
	return copyBytes(b.Size) * float64(b.Window) * float64(ranks)
}

// Run implements [Measurement].
func (b Alltoall) Run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (Result, error) {
	// Each array has Window rows for each rank.
	out, err := newArray[byte](ctx, rt, b.Memory, rt.Size()*b.Window, b.Size)
	if err != nil {
		return nil, err
	}
	in, err := newArray[byte](ctx, rt, b.Memory, rt.Size()*b.Window, b.Size)
	if err != nil {
		return nil, err
	}
	// Each rank copies to the next rank first and to itself last, so that they do not all copy to rank 0 at once.
	var pairs []copyPair
	for step := range rt.Size() {
		to := (rt.Rank() + 1 + step) % rt.Size()
		more, err := layerPairs(in.ofRank[to], out.region, 0, rt.Rank()*b.Window, to*b.Window, b.Window)
		if err != nil {
			return nil, err
		}
		pairs = append(pairs, more...)
	}

	samples, err := trial{
		source: out.mirror, destination: in.mirror,
		prepare: func(p phase) {
			for to := range rt.Size() {
				pattern{rt.Rank(), to, p.number}.fill(b.part(out.elements, to))
			}
		},
		send:  func(p phase) (sample, error) { return b.exchange(ctx, rt, pairs, p.duration) },
		check: func(p phase, all []sample) error { return b.check(in.elements, rt.Rank(), len(all), p) },
	}.run(ctx, rt, duration)
	if err != nil {
		return nil, err
	}
	r := newRate(samples, b.Size, b.Window)
	r.BytesPerSecond *= float64(rt.Size() - 1)
	return r, errors.Join(out.free(ctx, rt), in.free(ctx, rt))
}

// part returns the bytes of an array that are sent to a rank, or received from it.
func (b Alltoall) part(memory []byte, rank int) []byte {
	return memory[rank*b.Window*b.Size:][:b.Window*b.Size]
}

func (b Alltoall) check(in []byte, self, ranks int, p phase) error {
	for from := range ranks {
		if err := (pattern{from, self, p.number}).verify(b.part(in, from), b.Size); err != nil {
			return err
		}
	}
	return nil
}

func (b Alltoall) exchange(ctx context.Context, rt *runtime.Runtime, pairs []copyPair, duration time.Duration) (sample, error) {
	path, err := pathsOf(ctx, rt, pairs[:len(pairs)-b.Window])
	if err != nil {
		return sample{}, err
	}
	// Wait until all ranks have found their paths, so that the time for that is not measured.
	if err := rt.World().Barrier(ctx); err != nil {
		return sample{}, err
	}
	events := make([]runtime.Event, len(pairs))
	began := time.Now()
	for exchanges := b.Window; ; exchanges += b.Window {
		submitCopies(ctx, rt, pairs, events)
		if err := rt.Wait(ctx, events...); err != nil {
			return sample{}, err
		}
		// The AllReduce is the barrier that ends an exchange. It also makes all ranks stop after the same exchange.
		elapsed, err := runtime.AllReduce(ctx, rt.World(), time.Since(began), runtime.Max)
		if err != nil {
			return sample{}, err
		}
		if elapsed >= duration {
			s := newSample(exchanges, time.Since(began))
			s.path = path
			return s, nil
		}
	}
}
