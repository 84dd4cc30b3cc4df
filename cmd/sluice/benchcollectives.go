package main

import (
	"github.com/sluice/sluice/internal/cli/bench"
)

const allreduceHelp = `usage: sluice bench allreduce [-n 4] [-nodes 1] [-size S] [-window 1] [-mem MEMORY] [-time 1s] [-json] [RUNTIME FLAGS]

The ranks sum S bytes of float32 with AllReduce, out of place, wait, and repeat. The rate
counts whole all-reduces, and the bytes are S for each. The paths are those of a copy from
each rank to the next. The sums are verified afterwards. Without -size, the command
measures a range of sizes and prints a row, or a line of JSON, for each.

  sluice bench allreduce -n 4 -nodes 2 -size 64MiB
`

const broadcastHelp = `usage: sluice bench broadcast [-n 4] [-nodes 1] [-size S] [-window 1] [-mem MEMORY] [-time 1s] [-json] [RUNTIME FLAGS]

One rank broadcasts S bytes of float32 to all the others, and then the next rank does.
The rate counts whole broadcasts, and the bytes are S for each. The paths are those of a
copy from each rank to the next. The data is verified afterwards. Without -size, the
command measures a range of sizes and prints a row, or a line of JSON, for each.

  sluice bench broadcast -n 4 -nodes 2 -size 64MiB
`

func allreduceSuite(args []string) (*suite, error) {
	s := newSuite("allreduce", allreduceHelp, 4, 1, "the number of all-reduces in flight, `W`")
	return floatSuite(s, args, func(size int) bench.Measurement {
		return bench.Allreduce{Size: size, Window: s.window, Memory: s.memory}
	})
}

func broadcastSuite(args []string) (*suite, error) {
	s := newSuite("broadcast", broadcastHelp, 4, 1, "the number of broadcasts in flight, `W`")
	return floatSuite(s, args, func(size int) bench.Measurement {
		return bench.Broadcast{Size: size, Window: s.window, Memory: s.memory}
	})
}

// floatSuite completes the suite of a collective on float32. measurement is called after the flags have been parsed.
func floatSuite(s *suite, args []string, measurement func(size int) bench.Measurement) (*suite, error) {
	sizes := s.sizeFlag("the bytes on each rank (a multiple of 4)", 8, 512, 4<<10, 64<<10, 1<<20, 8<<20, 64<<20)
	s.copiesRegions, s.needsPeer = true, true
	if err := s.parse(args); err != nil {
		return nil, err
	}
	for _, size := range *sizes {
		if extra := size % bench.FloatBytes; extra != 0 {
			return nil, usageError("-size %d: the size is in bytes, and a float32 has %d; use a multiple of that, such as %d",
				size, bench.FloatBytes, max(size-extra, bench.FloatBytes))
		}
		s.rows = append(s.rows, measurement(size))
	}
	return s, nil
}

const alltoallHelp = `usage: sluice bench alltoall [-n 4] [-nodes 1] [-size S] [-window 1] [-copies] [-mem MEMORY] [-time 1s] [-json]
                             [RUNTIME FLAGS]

In one exchange, every rank sends S bytes to every rank, including itself, with AllToAll.
The rate counts whole exchanges. The bytes are those from one rank to the others, and the
paths are those of a copy from each rank to the next. The data is verified afterwards.
Without -size, the command measures a range of sizes and prints a row, or a line of
JSON, for each.

  sluice bench alltoall -n 8 -nodes 2 -size 64KiB
`

func alltoallSuite(args []string) (*suite, error) {
	s := newSuite("alltoall", alltoallHelp, 4, 1, "the number of exchanges in flight, `W`")
	sizes := s.sizeFlag("the bytes that each rank sends to each rank", 8, 512, 4<<10, 64<<10, 1<<20)
	copies := s.Bool("copies", false, "use one-sided copies and a barrier instead of AllToAll, so that every pair of ranks uses the output buffers")
	s.copiesRegions, s.needsPeer = true, true
	if err := s.parse(args); err != nil {
		return nil, err
	}
	for _, size := range *sizes {
		s.rows = append(s.rows, bench.Alltoall{Size: size, Window: s.window, Memory: s.memory, Copies: *copies})
	}
	return s, nil
}
