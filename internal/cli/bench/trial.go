package bench

import (
	"context"
	goruntime "runtime"
	"time"
	"unsafe"

	"github.com/sluice/sluice/runtime"
)

// eventBytes is the memory that the benchmark itself uses for each operation of a window.
const eventBytes = float64(unsafe.Sizeof(runtime.Event{}))

// A phase is the warm-up or the timed run of a trial. The two send different data, so that data left by the warm-up
// cannot pass the timed run's check.
type phase struct {
	number   int
	duration time.Duration
}

// A sample is one rank's result. It is zero for a rank that only receives.
type sample struct {
	ops          int64
	opsPerSecond float64
	path         string
}

func newSample(ops int, elapsed time.Duration) sample {
	return sample{ops: int64(ops), opsPerSecond: float64(ops) / elapsed.Seconds()}
}

// A trial holds one rank's steps in a measurement. Only send is timed. A step is nil if the rank has nothing to do in
// it.
type trial struct {
	// prepare writes the host copy of source, and check reads the host copy of destination.
	source, destination mirror

	prepare func(phase)
	send    func(phase) (sample, error)
	// check runs after every rank has finished send, and receives their samples.
	check func(phase, []sample) error
}

// run warms up for a fifth of the duration, measures for the duration, and returns every rank's sample. It is
// collective.
func (t trial) run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (samples []sample, err error) {
	for _, p := range []phase{{0, duration / 5}, {1, duration}} {
		if t.prepare != nil {
			t.prepare(p)
			if err := t.source.upload(ctx, rt); err != nil {
				return nil, err
			}
		}
		// Whether start-up's garbage is collected during a short run, and not before or after it, is a matter of chance.
		goruntime.GC()
		if err := rt.World().Barrier(ctx); err != nil {
			return nil, err
		}
		var own sample
		if t.send != nil {
			own, err = t.send(p)
			if err != nil {
				return nil, err
			}
		}
		samples, err = runtime.AllGather(ctx, rt.World(), own)
		if err != nil {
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
	// The barrier keeps rank 0 from printing a rate until every rank has verified its data.
	return samples, rt.World().Barrier(ctx)
}

func ringNeighbors(rt *runtime.Runtime) (previous, next int) {
	return (rt.Rank() + rt.Size() - 1) % rt.Size(), (rt.Rank() + 1) % rt.Size()
}

// sendsInRing reports whether a rank sends to the next one. In a job of two ranks only rank 0 sends, so that the rate
// is for one direction.
func sendsInRing(rt *runtime.Runtime, rank int) bool { return rank == 0 || rt.Size() > 2 }

// repeatWindows calls submit, which starts a window of operations and stores their events, and then waits for those
// events. It repeats that for the duration.
func repeatWindows(ctx context.Context, rt *runtime.Runtime, window int, duration time.Duration, submit func([]runtime.Event)) (sample, error) {
	events := make([]runtime.Event, window)
	began := time.Now()
	// Reading the clock costs as much as a small copy, so it is read less often as the count of windows grows.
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
