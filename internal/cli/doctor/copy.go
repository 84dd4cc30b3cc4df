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

// A GPU copies 64 MiB in about the time that it takes to learn that it has. So that the
// wait does not show, copies that a GPU makes alone are timed in windows of several.
const (
	deviceWindow = 64
	busWindow    = 4
	// fewestRounds are timed however long they take, so that their median means something.
	fewestRounds = 3
)

var errCorrupt = errors.New("the bytes that arrived are not those that were sent")

// window is how many copies are in flight at once, for Sluice and for its yardstick.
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

// copy is collective. It times a route, and verifies what arrives.
func (e *exam) copy(ctx context.Context, r route) (result copyResult, err error) {
	if known, ok := e.copies[r]; ok {
		return known, nil
	}
	var src, dst buffer
	defer func() { err = e.release(ctx, err, &src, &dst) }()
	to, err := on(ctx, e, r.dst.rank, func() (dma.Region, error) {
		err := dst.alloc(e.rt, r.dst, e.CopyBytes)
		return dst.region, err
	})
	if err != nil {
		return result, err
	}
	sent, err := on(ctx, e, r.src.rank, func() (uint32, error) {
		if err := src.alloc(e.rt, r.src, e.CopyBytes); err != nil {
			return 0, err
		}
		return src.scramble(ctx)
	})
	if err != nil {
		return result, err
	}
	if result, err = on(ctx, e, r.src.rank, func() (copyResult, error) { return e.timeCopies(ctx, r, to, src.region) }); err != nil {
		return result, err
	}
	arrived, err := on(ctx, e, r.dst.rank, func() (uint32, error) { return dst.checksum(ctx) })
	switch {
	case err != nil:
		return result, err
	case arrived != sent:
		return result, setback{errCorrupt}
	}
	e.copies[r] = result
	return result, nil
}

// release frees buffers after work that ended with err. A failure to do so is this rank's
// alone, so it is never a setback.
func (e *exam) release(ctx context.Context, err error, buffers ...*buffer) error {
	for _, b := range buffers {
		if failed := b.free(ctx); failed != nil && (err == nil || isSetback(err)) {
			err = failed
		}
	}
	return err
}

func (e *exam) timeCopies(ctx context.Context, r route, dst, src dma.Region) (result copyResult, err error) {
	var path dma.Path
	if err := e.rt.Wait(ctx, e.rt.Copy(ctx, dst, src, runtime.RecordPath(&path))); err != nil {
		return result, err
	}
	if result.path, result.window = path.String(), r.window(); isStaged(result.path) {
		result.window = 1
	}
	events := make([]runtime.Event, result.window)
	result.bytesPerSecond, err = e.rate(result.window, func() error {
		for i := range events {
			events[i] = e.rt.Copy(ctx, dst, src)
		}
		return e.rt.Wait(ctx, events...)
	})
	return result, err
}

// rate returns the bytes per second of the median round, each of a window of copies. The
// rounds of a first quarter of the duration only warm up.
func (o Options) rate(window int, round func() error) (float64, error) {
	var times []time.Duration
	for _, phase := range []struct {
		duration time.Duration
		rounds   int
	}{{o.Duration / 4, 1}, {o.Duration, fewestRounds}} {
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
