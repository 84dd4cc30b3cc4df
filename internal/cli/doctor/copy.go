package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// A GPU copies 64 MiB in about the time that the host takes to notice the completion. To hide that latency, the copies
// that a GPU performs by itself are timed with several in flight.
const (
	deviceWindow = 64
	busWindow    = 4
	// At least minRounds rounds are timed, however long they take, so that their median is meaningful.
	minRounds = 3
)

var errCorrupt = errors.New("the bytes that arrived are not those that were sent")

// window returns how many copies are in flight at once, both for Sluice and for its baseline.
func (r route) window() int {
	switch {
	case r.src.kind == onGPU && r.dst.kind == onGPU:
		return deviceWindow
	case r.src.rank == r.dst.rank && r.usesGPU():
		return busWindow
	}
	return 1
}

// isStaged reports whether a path takes a GPU's bytes through the host and a network.
func isStaged(path string) bool { return strings.HasPrefix(path, "staged-") }

type copyResult struct {
	path           string
	window         int
	bytesPerSecond float64
}

// copy times the copies over a route, and verifies the data that arrives. It is collective.
func (ck *checker) copy(ctx context.Context, r route) (result copyResult, err error) {
	if known, ok := ck.copies[r]; ok {
		return known, nil
	}
	var src, dst buffer
	defer func() { err = ck.release(ctx, err, &src, &dst) }()
	to, err := runOn(ctx, ck, r.dst.rank, func() (dma.Region, error) {
		err := dst.alloc(ck.rt, r.dst, ck.CopyBytes)
		return dst.region, err
	})
	if err != nil {
		return result, err
	}
	sent, err := runOn(ctx, ck, r.src.rank, func() (uint32, error) {
		if err := src.alloc(ck.rt, r.src, ck.CopyBytes); err != nil {
			return 0, err
		}
		return src.fillRandom(ctx)
	})
	if err != nil {
		return result, err
	}
	result, err = runOn(ctx, ck, r.src.rank, func() (copyResult, error) { return ck.timeCopies(ctx, r, to, src.region) })
	if err != nil {
		return result, err
	}
	arrived, err := runOn(ctx, ck, r.dst.rank, func() (uint32, error) { return dst.checksum(ctx) })
	switch {
	case err != nil:
		return result, err
	case arrived != sent:
		return result, sharedError{errCorrupt}
	}
	ck.copies[r] = result
	return result, nil
}

// release frees buffers after work that ended with err, and returns the error to report. The other ranks do not know of
// a failure to free, so they cannot skip the check together. That failure therefore replaces a sharedError, and ends
// the job.
func (ck *checker) release(ctx context.Context, err error, buffers ...*buffer) error {
	for _, b := range buffers {
		if failed := b.free(ctx); failed != nil && (err == nil || isShared(err)) {
			err = failed
		}
	}
	return err
}

func (ck *checker) timeCopies(ctx context.Context, r route, dst, src dma.Region) (result copyResult, err error) {
	var path dma.Path
	if err := ck.rt.Wait(ctx, ck.rt.Copy(ctx, dst, src, runtime.RecordPath(&path))); err != nil {
		return result, err
	}
	result = copyResult{path: path.String(), window: r.window()}
	if isStaged(result.path) {
		result.window = 1
	}
	events := make([]runtime.Event, result.window)
	result.bytesPerSecond, err = ck.rate(result.window, func() error {
		for i := range events {
			events[i] = ck.rt.Copy(ctx, dst, src)
		}
		return ck.rt.Wait(ctx, events...)
	})
	return result, err
}

// rate calls round repeatedly, and returns the bytes per second of the median round. Each round makes window copies.
// rate first warms up for a quarter of the duration.
func (o Options) rate(window int, round func() error) (float64, error) {
	var times []time.Duration
	for _, phase := range []struct {
		duration time.Duration
		rounds   int
	}{{o.Duration / 4, 1}, {o.Duration, minRounds}} {
		times = times[:0]
		for began := time.Now(); len(times) < phase.rounds || time.Since(began) < phase.duration; {
			start := time.Now()
			if err := round(); err != nil {
				return 0, err
			}
			times = append(times, time.Since(start))
		}
	}
	slices.Sort(times)
	return float64(window) * float64(o.CopyBytes) / max(times[len(times)/2], 1).Seconds(), nil
}
