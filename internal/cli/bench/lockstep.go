package bench

import (
	"context"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// batchTime is how long a batch grows to be. The ranks agree on whether to continue only between batches.
const batchTime = 20 * time.Millisecond

// A lockstep measures operations of which every rank must run the same number, such as collectives.
type lockstep struct {
	window int
	// The number of windows in every batch is a multiple of cycle.
	cycle int
	// path is the path to report.
	path string
}

// repeat calls runWindow, which starts a window of operations and waits for them, for the duration. It is collective,
// and every rank makes the same number of calls.
func (l lockstep) repeat(ctx context.Context, rt *runtime.Runtime, duration time.Duration, runWindow func() error) (sample, error) {
	var spent time.Duration
	for windows, done := l.cycle, 0; ; {
		took, err := timeBatch(ctx, rt, windows, runWindow)
		if err != nil {
			return sample{}, err
		}
		spent += took
		done += windows
		if spent >= duration {
			s := newSample(done*l.window, spent)
			s.path = l.path
			return s, nil
		}
		if took < batchTime {
			windows *= 2
		}
	}
}

// timeBatch runs some windows, and returns the time that rank 0 took, on every rank. One rank can leave a collective
// long before another, so that time includes a barrier.
func timeBatch(ctx context.Context, rt *runtime.Runtime, windows int, runWindow func() error) (time.Duration, error) {
	if err := rt.World().Barrier(ctx); err != nil {
		return 0, err
	}
	began := time.Now()
	for range windows {
		if err := runWindow(); err != nil {
			return 0, err
		}
	}
	if err := rt.World().Barrier(ctx); err != nil {
		return 0, err
	}
	return runtime.Broadcast(ctx, rt.World(), 0, time.Since(began))
}

// blockPairs divides two regions of one dimension into blocks of count elements, and pairs those.
func blockPairs(dst, src dma.Region, blocks, count int) []copyPair {
	pairs := make([]copyPair, blocks)
	for i := range pairs {
		pairs[i] = copyPair{dst.Rows(i*count, (i+1)*count), src.Rows(i*count, (i+1)*count)}
	}
	return pairs
}

// pathToNext copies the first count elements of src to the next rank's region, and returns the path that they took. It
// is collective, so that no such copy is still running when a rank goes on to write its region.
func pathToNext(ctx context.Context, rt *runtime.Runtime, dstOfRank []dma.Region, src dma.Region, count int) (string, error) {
	_, next := ringNeighbors(rt)
	path, err := pathsOf(ctx, rt, blockPairs(dstOfRank[next], src, 1, count))
	if err != nil {
		return "", err
	}
	return path, rt.World().Barrier(ctx)
}
