package main

import (
	"cmp"

	"github.com/sluice/sluice/internal/cli/bench"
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
	var style bench.Style
	s.BoolVar(&style.Planned, "planned", false, "plan each copy once, and start its plan in every window")
	s.BoolVar(&style.Held, "held", false, "hold each window behind an event until all of it is pending")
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
	if pending := float64(*backlog) + float64(s.window); (style.Held || *backlog > 0) && 2*pending > float64(s.inFlight) {
		return nil, usageError("%.0f pending copies need -ll:inflight %.0f; raise it, or lower -window or -backlog", pending, 2*pending)
	}
	for _, size := range *sizes {
		b := bench.Copy{Size: size, Window: s.window, Memory: s.memory, Style: style, Backlog: *backlog}
		if !s.given("window") {
			b.Window = min(b.Window, max(windowBytes/max(size, 1), 1))
		}
		b.Buffers = min(cmp.Or(*buffers, b.Window), b.Window)
		s.rows = append(s.rows, b)
	}
	return s, nil
}
