package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/cli/bench"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/runtime"
)

// tableTime is the default time for each of several rows.
const tableTime = 250 * time.Millisecond

// A suite is the flags that all benchmarks have, and the measurements that a
// command line asks for.
type suite struct {
	*workload
	window   int
	duration time.Duration
	memory   bench.Memory
	// copiesRegions is set, before parse, by those that -mem applies to.
	copiesRegions bool
	// needsPeer is set if a job of one rank has nothing to measure.
	needsPeer bool
	rows      []bench.Measurement
}

func newSuite(name, help string, ranks, window int, windowHelp string) *suite {
	s := &suite{workload: newWorkload("bench "+name, help, ranks, 1), memory: bench.Host}
	s.IntVar(&s.window, "window", window, windowHelp)
	s.DurationVar(&s.duration, "time", time.Second, "how long to measure; by default 250ms each if there are several measurements")
	s.Func("mem", "the `MEMORY` of the regions in copy, face, fanout and alltoall: host (default), or gpu for each rank's first GPU", func(text string) error {
		if s.memory = bench.Memory(text); s.memory != bench.Host && s.memory != bench.GPU {
			return errors.New("use host or gpu")
		}
		return nil
	})
	return s
}

// sizeFlag defines -size, which replaces the sizes by one.
func (s *suite) sizeFlag(help string, sizes ...int) *[]int {
	s.Func("size", help+", `S`, as in 8, 7200 or 1MiB", func(text string) error {
		size, err := flags.ParseSize(text, 1)
		sizes = []int{int(size)}
		return err
	})
	return &sizes
}

func (s *suite) parse(args []string) error {
	if err := s.workload.parse(args); err != nil {
		return err
	}
	if s.window < 1 || s.duration <= 0 {
		return usageError("-window %d -time %v: both must be above 0", s.window, s.duration)
	}
	if s.memory == bench.GPU && !s.copiesRegions {
		return usageError("-mem gpu: %s copies no regions; leave it out, or use bench copy, face, fanout or alltoall", s.Name())
	}
	return nil
}

func (s *suite) checkJob(ranks int) error {
	if s.needsPeer && ranks == 1 {
		return usageError("%s needs at least 2 ranks; raise -n", s.Name())
	}
	return nil
}

func (s *suite) checkMemory() error {
	cure := "-window or -n"
	if s.Lookup("size") != nil {
		cure = "-size or -window, or -n"
	}
	for _, row := range s.rows {
		if err := checkFits(row.BytesPerRank(s.ranks)*float64(s.ranks), cure); err != nil {
			return err
		}
	}
	return nil
}

// run is one rank's part. Rank 0 prints.
func (s *suite) run(ctx context.Context, rt *runtime.Runtime) error {
	if err := s.checkJob(rt.Size()); err != nil {
		return err
	}
	if err := s.requireMemory(ctx, rt); err != nil {
		return err
	}
	duration := s.duration
	if len(s.rows) > 1 && !s.given("time") {
		duration = tableTime
	}
	if rt.Rank() == 0 && !s.json {
		fmt.Print(s.rows[0].Header())
	}
	for _, row := range s.rows {
		r, err := row.Run(ctx, rt, duration)
		switch {
		case err != nil || rt.Rank() != 0:
		case s.json:
			err = printJSON(r)
		default:
			_, err = fmt.Print(r.Text())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// requireMemory is collective. If any rank lacks the memory, all fail and the first of
// those says why.
func (s *suite) requireMemory(ctx context.Context, rt *runtime.Runtime) error {
	_, lack := s.memory.Of(rt)
	lacking, err := runtime.AllGather(ctx, rt.World(), lack != nil)
	switch first := slices.Index(lacking, true); {
	case err != nil || first < 0:
		return err
	case first == rt.Rank():
		return fmt.Errorf("-mem %s: %w; leave out -mem to measure host memory", s.memory, lack)
	}
	return jobStatus(1)
}
