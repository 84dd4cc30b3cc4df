package main

import (
	"github.com/sluice/sluice/internal/cli/bench"
)

const fanoutHelp = `usage: sluice bench fanout [-n 3] [-nodes 1] [-size 8] [-window 64] [-mem host|gpu] [-time 1s] [-json] [RUNTIME FLAGS]

Rank 0 submits W copies of S bytes to each of the other ranks, waits for all, and
repeats. The data is checked afterwards. Beside the rate it gives rank 0's CPU time for
a copy, in all its threads and in the kernel. Unlike the rate, that leaves out the time
in which the other ranks queue for this machine's cores.

  sluice bench fanout -n 65 -nodes 65
`

func fanoutSuite(args []string) (*suite, error) {
	s := newSuite("fanout", fanoutHelp, 3, 64, "the copies in flight to each rank, `W`")
	sizes := s.sizeFlag("the bytes in each copy (default 8)", 8)
	s.copiesRegions = true
	if err := s.parse(args); err != nil {
		return nil, err
	}
	s.needsPeer = true
	s.rows = []bench.Measurement{bench.Fanout{Size: (*sizes)[0], Window: s.window, Memory: s.memory}}
	return s, nil
}
