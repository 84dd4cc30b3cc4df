// Package demo has the workload behind "sluice demo": which copies it makes (plan.go), one
// rank's part in them (exchange.go), and what it counts (result.go).
package demo

import (
	"context"
	"time"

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
