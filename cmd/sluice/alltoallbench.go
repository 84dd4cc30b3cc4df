package main

import (
	"github.com/sluice/sluice/internal/cli/bench"
)

const alltoallHelp = `usage: sluice bench alltoall [-n 4] [-nodes 1] [-size S] [-window 1] [-mem host|gpu] [-time 1s] [-json] [RUNTIME FLAGS]

In one exchange every rank copies S bytes to every rank, itself included, and then
learns that everybody's have arrived. Operations are whole exchanges; the bytes and
the paths are those from one rank to the others. The data is checked afterwards.
Without -size it prints a row, or a line of JSON, for each of a range of sizes.

  sluice bench alltoall -n 8 -nodes 2 -size 64KiB
`

func alltoallSuite(args []string) (*suite, error) {
	s := newSuite("alltoall", alltoallHelp, 4, 1, "the exchanges in flight, `W`")
	sizes := s.sizeFlag("the bytes from each rank to each", 8, 512, 4<<10, 64<<10, 1<<20)
	s.copiesRegions = true
	if err := s.parse(args); err != nil {
		return nil, err
	}
	s.needsPeer = true
	for _, size := range *sizes {
		s.rows = append(s.rows, bench.Alltoall{Size: size, Window: s.window, Memory: s.memory})
	}
	return s, nil
}
