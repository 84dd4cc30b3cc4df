package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/runtime"
)

const copyHelp = `usage: sluice bench copy [-n 2] [-nodes 1] [-size S] [-window W] [-buffers B] [-planned] [-held] [-backlog P]
                         [-mem host|gpu] [-time 1s] [-json] [RUNTIME FLAGS]

Rank 0 submits W copies of S bytes to rank 1, waits for all, and repeats. With more
than two ranks, each does so to the next in a ring. The data is checked afterwards.
Without -size it prints a row, or a line of JSON, for each of a range of sizes.

  sluice bench copy -nodes 2 -size 7200 -window 64
`

// windowBytes bounds the default window of large sizes.
const windowBytes = 64 << 20

func copySuite(args []string) (*suite, error) {
	s := newSuite("copy", copyHelp, 2, 64, "the copies in flight, `W`; by default fewer if they would exceed 64 MiB")
	sizes := s.sizeFlag("the bytes in each copy", 8, 64, 512, 4<<10, 32<<10, 256<<10, 1<<20, 8<<20, 64<<20)
	buffers := s.Int("buffers", 0, "the buffers at each end, `B`, which a window's copies use in turn; by default one for each copy")
	var style copyStyle
	s.BoolVar(&style.planned, "planned", false, "plan each copy once, and start its plan in every window")
	s.BoolVar(&style.held, "held", false, "hold each window behind an event until all of it is pending")
	backlog := s.Int("backlog", 0, "keep `P` more copies pending, behind an event, for the whole measurement")
	s.copiesRegions = true
	if err := s.parse(args); err != nil {
		return nil, err
	}
	if s.given("buffers") && *buffers < 1 {
		return nil, usageError("-buffers %d: use 1 or more", *buffers)
	}
	if *backlog < 0 {
		return nil, usageError("-backlog %d: use 0 or more", *backlog)
	}
	// One peer gets only a share of the limit, and what is held never gives its own back.
	if pending := float64(*backlog) + float64(s.window); (style.held || *backlog > 0) && 2*pending > float64(s.inFlight) {
		return nil, usageError("%.0f pending copies need -ll:inflight %.0f; raise it, or lower -window or -backlog", pending, 2*pending)
	}
	s.header = rateHeader("copy", "copies")
	for _, size := range *sizes {
		b := copyBench{size: size, window: s.window, memory: s.memory, style: style, backlog: *backlog}
		if !s.given("window") {
			b.window = min(b.window, max(windowBytes/max(size, 1), 1))
		}
		b.buffers = min(cmp.Or(*buffers, b.window), b.window)
		s.rows = append(s.rows, b)
	}
	return s, nil
}

type copyBench struct {
	size, window, buffers, backlog int
	memory                         memoryKind
	style                          copyStyle
}

func (b copyBench) bytesPerRank(int) float64 {
	return copyBytes(b.size)*float64(b.buffers) + eventBytes*float64(b.window-b.buffers+b.backlog)
}

func (b copyBench) run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (result, error) {
	src, err := newArray[byte](ctx, rt, b.memory, b.buffers, b.size)
	if err != nil {
		return nil, err
	}
	dst, err := newArray[byte](ctx, rt, b.memory, b.buffers, b.size)
	if err != nil {
		return nil, err
	}
	previous, next := ringNeighbors(rt)
	pairs, err := layerPairs(dst.ofRank[next], src.region, 0, 0, 0, b.buffers)
	if err != nil {
		return nil, err
	}

	t := trial{source: src.mirror, destination: dst.mirror}
	if sendsInRing(rt, rt.Rank()) {
		t.prepare = func(p phase) { pattern{rt.Rank(), next, p.number}.fill(src.elements) }
		t.send = func(p phase) (sample, error) { return b.style.repeat(ctx, rt, pairs, b.window, p.duration) }
	}
	if sendsInRing(rt, previous) {
		t.check = func(p phase, _ []sample) error {
			if !(pattern{previous, rt.Rank(), p.number}).matches(dst.elements) {
				return fmt.Errorf("the %d B copies from rank %d did not arrive intact", b.size, previous)
			}
			return nil
		}
	}
	release := func() error { return nil }
	if t.send != nil && b.backlog > 0 {
		release = holdCopies(ctx, rt, pairs[0], b.backlog)
	}
	samples, err := t.run(ctx, rt, duration)
	if err = cmp.Or(err, release()); err != nil {
		return nil, err
	}
	// A backlog must have arrived before its destination is freed.
	if err := rt.World().Barrier(ctx); err != nil {
		return nil, err
	}
	return newRate(samples, b.size, b.window), errors.Join(src.free(rt), dst.free(rt))
}
