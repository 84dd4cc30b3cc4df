package bench

import (
	"context"
	"time"
	"unsafe"

	"github.com/sluice/sluice/runtime"
)

// eventBytes is what each operation of a window costs the benchmark itself.
const eventBytes = float64(unsafe.Sizeof(runtime.Event{}))

// A phase is one of the two runs of a trial. They carry different data, so that the
// warm-up's cannot pass the check of the other.
type phase struct {
	number   int
	duration time.Duration
}

// A sample is one rank's result. That of a rank which only receives is zero.
type sample struct {
	ops          int64
	opsPerSecond float64
	path         string
}

func newSample(ops int, elapsed time.Duration) sample {
	return sample{ops: int64(ops), opsPerSecond: float64(ops) / elapsed.Seconds()}
}

// A trial is one rank's steps in a measurement. Only send is timed. A step in which
// the rank has nothing to do is nil.
type trial struct {
	// prepare writes the twin of source, and check reads that of destination.
	source, destination mirror

	prepare func(phase)
	send    func(phase) (sample, error)
	// check comes after every rank's send, and gets their samples.
	check func(phase, []sample) error
}

// run warms up for a fifth of the duration, and returns every rank's sample of
// what follows. It is collective.
func (t trial) run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (samples []sample, err error) {
	for _, p := range []phase{{0, duration / 5}, {1, duration}} {
		if t.prepare != nil {
			t.prepare(p)
			if err := t.source.upload(ctx, rt); err != nil {
				return nil, err
			}
		}
		if err := rt.World().Barrier(ctx); err != nil {
			return nil, err
		}
		var own sample
		if t.send != nil {
			if own, err = t.send(p); err != nil {
				return nil, err
			}
		}
		if samples, err = runtime.AllGather(ctx, rt.World(), own); err != nil {
			return nil, err
		}
		if t.check != nil {
			if err := t.destination.download(ctx, rt); err != nil {
				return nil, err
			}
			if err := t.check(p, samples); err != nil {
				return nil, err
			}
		}
	}
	// Nobody reports a rate unless everybody's data was right.
	return samples, rt.World().Barrier(ctx)
}

// ringNeighbors returns the ranks before and after this one.
func ringNeighbors(rt *runtime.Runtime) (previous, next int) {
	return (rt.Rank() + rt.Size() - 1) % rt.Size(), (rt.Rank() + 1) % rt.Size()
}

// sendsInRing reports whether a rank sends to the next. Of two ranks only the first
// does, so that the figure is that of one direction.
func sendsInRing(rt *runtime.Runtime, rank int) bool { return rank == 0 || rt.Size() > 2 }

// repeatWindows has submit set the events of a window, waits for them all, and
// repeats that for the duration.
func repeatWindows(ctx context.Context, rt *runtime.Runtime, window int, duration time.Duration, submit func([]runtime.Event)) (sample, error) {
	events := make([]runtime.Event, window)
	began := time.Now()
	// The clock is read less often as windows go by, since it costs as much as
	// a small copy does.
	for windows := 0; ; {
		for range 1 + windows/64 {
			submit(events)
			if err := rt.Wait(ctx, events...); err != nil {
				return sample{}, err
			}
			windows++
		}
		if elapsed := time.Since(began); elapsed >= duration {
			return newSample(windows*window, elapsed), nil
		}
	}
}
