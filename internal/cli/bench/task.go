package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/runtime"
)

var emptyTask = runtime.Register("bench.empty", func(context.Context, struct{}) (struct{}, error) { return struct{}{}, nil })

// Tasks measures empty tasks, with Window in flight. They run on the next rank if Remote is set, and otherwise on the
// rank that spawns them.
type Tasks struct {
	Window int
	Remote bool
}

// Header implements [Measurement].
func (Tasks) Header() string { return fmt.Sprintf("%7s %12s %12s\n", "window", "us/task", "tasks/s") }

type taskResult struct{ Rate }

func (r taskResult) Text() string {
	return fmt.Sprintf("%7d %12.3f %12.0f\n", r.Window, 1e6/r.OpsPerSecond, r.OpsPerSecond)
}

// BytesPerRank implements [Measurement].
func (b Tasks) BytesPerRank(int) float64 { return eventBytes * float64(b.Window) }

// Run implements [Measurement].
func (b Tasks) Run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (Result, error) {
	target := rt.Rank()
	if b.Remote {
		_, target = ringNeighbors(rt)
	}
	var t trial
	if !b.Remote || sendsInRing(rt, rt.Rank()) {
		t.send = func(p phase) (sample, error) {
			return repeatWindows(ctx, rt, b.Window, p.duration, func(events []runtime.Event) {
				for i := range events {
					events[i] = emptyTask.Spawn(ctx, rt, target, struct{}{}).Event()
				}
			})
		}
	}
	samples, err := t.run(ctx, rt, duration)
	if err != nil {
		return nil, err
	}
	return taskResult{newRate(samples, 0, b.Window)}, nil
}
