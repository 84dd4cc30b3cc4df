package bench

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// A copyPair is the destination and the source of a copy that a benchmark repeats.
type copyPair struct{ dst, src dma.Region }

// copyBytes returns the memory that the benchmark needs for each repeated copy of the given size.
func copyBytes(size int) float64 {
	return 2*float64(size) + float64(unsafe.Sizeof(copyPair{})) + eventBytes
}

// layer returns the part of a region that has the given index in one dimension.
func layer(r dma.Region, dimension, index int) (dma.Region, error) {
	hi := r.Shape()
	lo := make([]int, len(hi))
	lo[dimension], hi[dimension] = index, index+1
	return r.Sub(lo, hi)
}

// layerPairs returns one copy for each of count consecutive layers, starting at dstFirst and srcFirst.
func layerPairs(dst, src dma.Region, dimension, dstFirst, srcFirst, count int) ([]copyPair, error) {
	pairs := make([]copyPair, count)
	for i := range pairs {
		var dstErr, srcErr error
		pairs[i].dst, dstErr = layer(dst, dimension, dstFirst+i)
		pairs[i].src, srcErr = layer(src, dimension, srcFirst+i)
		if err := errors.Join(dstErr, srcErr); err != nil {
			return nil, err
		}
	}
	return pairs, nil
}

// pathsOf runs each copy once, and returns the distinct paths that they took, joined by "+".
func pathsOf(ctx context.Context, rt *runtime.Runtime, pairs []copyPair) (string, error) {
	var names []string
	for _, p := range pairs {
		var path dma.Path
		if err := rt.Wait(ctx, rt.Copy(ctx, p.dst, p.src, runtime.RecordPath(&path))); err != nil {
			return "", err
		}
		if !slices.Contains(names, path.String()) {
			names = append(names, path.String())
		}
	}
	return strings.Join(names, "+"), nil
}

func submitCopies(ctx context.Context, rt *runtime.Runtime, pairs []copyPair, events []runtime.Event, options ...runtime.OpOption) {
	for i := range events {
		events[i] = rt.Copy(ctx, pairs[i].dst, pairs[i].src, options...)
	}
}

// holdCopies submits copies that wait for a user event. release triggers that event, and waits for the copies.
func holdCopies(ctx context.Context, rt *runtime.Runtime, p copyPair, count int) (release func() error) {
	gate, events := rt.NewUserEvent("backlog"), make([]runtime.Event, count)
	after := runtime.After(gate.Event())
	for i := range events {
		events[i] = rt.Copy(ctx, p.dst, p.src, after)
	}
	return func() error { return rt.Wait(ctx, append(events, rt.Trigger(ctx, gate))...) }
}

// A Style is how a window of copies is submitted.
type Style struct {
	// If Planned is set, each copy is planned once and its plan is reused. If Held is set, the copies of a window wait
	// for an event, which is triggered once all of them have been submitted.
	Planned, Held bool
}

// submitter returns a function that submits the first len(events) of the pairs.
func (c Style) submitter(ctx context.Context, rt *runtime.Runtime, pairs []copyPair) (func([]runtime.Event, []runtime.OpOption), error) {
	if !c.Planned {
		return func(events []runtime.Event, options []runtime.OpOption) {
			submitCopies(ctx, rt, pairs, events, options...)
		}, nil
	}
	plans := make([]*runtime.Plan, len(pairs))
	for i, p := range pairs {
		var err error
		plans[i], err = rt.PlanCopy(p.dst, p.src)
		if err != nil {
			return nil, err
		}
	}
	return func(events []runtime.Event, options []runtime.OpOption) {
		for i := range events {
			events[i] = plans[i].Start(ctx, options...)
		}
	}, nil
}

// repeat measures windows of copies that all go to one rank. The copies of a window use the pairs in turn.
func (c Style) repeat(ctx context.Context, rt *runtime.Runtime, pairs []copyPair, window int, duration time.Duration) (sample, error) {
	path, err := pathsOf(ctx, rt, pairs[:1])
	if err != nil {
		return sample{}, err
	}
	submit, err := c.submitter(ctx, rt, pairs)
	if err != nil {
		return sample{}, err
	}
	var options []runtime.OpOption
	submitWindow := func(events []runtime.Event) {
		for ; len(events) > len(pairs); events = events[len(pairs):] {
			submit(events[:len(pairs)], options)
		}
		submit(events, options)
	}
	if c.Held {
		submitAll := submitWindow
		submitWindow = func(events []runtime.Event) {
			gate := rt.NewUserEvent("window")
			options = append(options[:0], runtime.After(gate.Event()))
			submitAll(events)
			rt.Trigger(ctx, gate)
		}
	}
	s, err := repeatWindows(ctx, rt, window, duration, submitWindow)
	s.path = path
	return s, err
}
