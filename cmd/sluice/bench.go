package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/cli/bench"
	"github.com/sluice/sluice/internal/cli/launch"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/runtime"
)

const benchHelp = `usage: sluice bench NAME [-n N] [-nodes K] [-window W] [-mem MEMORY] [-time 1s] [-json] [RUNTIME FLAGS]

This command runs one benchmark. NAME chooses what it measures:

  copy       contiguous copies from one rank to another
  face       strided copies of one face of a 256x256x256 float64 cube
  fanout     copies from one rank to all the others, and their cost in CPU time
  signal     round trips of 8 B copies that add to counters
  allreduce  sums of float32 over all ranks
  broadcast  broadcasts of float32, from each rank in turn
  alltoall   exchanges in which every rank sends to every rank
  pingpong   round trips of an empty task that runs on another rank
  tasks      empty tasks that run on the rank that spawns them
  pipeline   the memory that ranks use when senders never wait for a reply

"sluice bench NAME -h" describes a benchmark and its flags.

  sluice bench copy -size 7200 -nodes 2
`

var benchmarks = map[string]func(args []string) (*suite, error){
	"copy":      copySuite,
	"face":      faceSuite,
	"fanout":    fanoutSuite,
	"signal":    signalSuite,
	"allreduce": allreduceSuite,
	"broadcast": broadcastSuite,
	"alltoall":  alltoallSuite,
	"pingpong":  pingpongSuite,
	"tasks":     tasksSuite,
	"pipeline":  pipelineSuite,
}

func benchCommand(args []string) error {
	if len(args) > 0 && slices.Contains([]string{"-h", "--h", "-help", "--help"}, args[0]) {
		_, err := fmt.Print(benchHelp)
		return err
	}
	if len(args) == 0 || benchmarks[args[0]] == nil {
		return usageError("bench needs the name of a benchmark, as in: sluice bench copy -size 7200\n\n%s", strings.TrimSpace(benchHelp))
	}
	s, err := benchmarks[args[0]](args[1:])
	if err != nil {
		return err
	}
	if isRank() {
		return s.join(s.runProfiled)
	}
	if err := s.checkJob(s.ranks); err != nil {
		return err
	}
	if err := s.checkMemory(); err != nil {
		return err
	}
	return s.launch(launch.Config{Stdout: os.Stdout, Stderr: os.Stderr})
}

// tableTime is the default duration of each measurement, when a command makes several.
const tableTime = 250 * time.Millisecond

// A suite holds the flags that all benchmarks share, and the measurements that a command line asks for.
type suite struct {
	*workload
	window   int
	duration time.Duration
	memory   bench.Memory
	profile  string
	// copiesRegions is set if -mem applies to the benchmark. It must be set before parse is called.
	copiesRegions bool
	// needsPeer is set if the benchmark needs at least two ranks, and needsPair if it needs exactly two.
	needsPeer, needsPair bool
	rows                 []bench.Measurement
}

func newSuite(name, help string, ranks, window int, windowHelp string) *suite {
	s := &suite{workload: newWorkload("bench "+name, help, ranks, 1), memory: bench.Host}
	s.IntVar(&s.window, "window", window, windowHelp)
	s.DurationVar(&s.duration, "time", time.Second, "how long each measurement lasts; if this is not given and there are several, each lasts 250ms")
	s.StringVar(&s.profile, "cpuprofile", "", "write a CPU profile of rank 0 to this `FILE`, for go tool pprof")
	s.Func("mem", "the `MEMORY` of the regions, if there are any: host (default), attached for Go slices, or gpu for each rank's first GPU", func(text string) error {
		s.memory = bench.Memory(text)
		if s.memory != bench.Host && s.memory != bench.Attached && s.memory != bench.GPU {
			return errors.New("use host, attached or gpu")
		}
		return nil
	})
	return s
}

// sizeFlag defines -size. It returns the sizes to measure, which are the given defaults unless the flag is set.
func (s *suite) sizeFlag(help string, sizes ...int) *[]int {
	help += ", `S`, as in 8, 7200 or 1MiB"
	if len(sizes) == 1 {
		help += fmt.Sprintf(" (default %d)", sizes[0])
	}
	s.Func("size", help, func(text string) error {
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
	if s.memory != bench.Host && !s.copiesRegions {
		return usageError("-mem %s: %s copies no regions; leave it out, or use a benchmark that does, such as copy", s.memory, s.Name())
	}
	return nil
}

func (s *suite) checkJob(ranks int) error {
	if s.needsPair && ranks != 2 {
		return usageError("%s runs on 2 ranks, not %d; use -n 2", s.Name(), ranks)
	}
	if s.needsPeer && ranks == 1 {
		return usageError("%s needs at least 2 ranks; raise -n", s.Name())
	}
	return nil
}

func (s *suite) checkMemory() error {
	flagsToLower := "-window or -n"
	if s.Lookup("size") != nil {
		flagsToLower = "-size or -window, or -n"
	}
	for _, row := range s.rows {
		if err := checkFits(row.BytesPerRank(s.ranks)*float64(s.ranks), flagsToLower); err != nil {
			return err
		}
	}
	return nil
}

// runProfiled calls run, and writes the profile that -cpuprofile asks for.
func (s *suite) runProfiled(ctx context.Context, rt *runtime.Runtime) error {
	if s.profile == "" || rt.Rank() != 0 {
		return s.run(ctx, rt)
	}
	var profile bytes.Buffer
	if err := pprof.StartCPUProfile(&profile); err != nil {
		return fmt.Errorf("-cpuprofile: %w", err)
	}
	err := s.run(ctx, rt)
	pprof.StopCPUProfile()
	if writeErr := os.WriteFile(s.profile, profile.Bytes(), 0o666); err == nil && writeErr != nil {
		return fmt.Errorf("-cpuprofile: %w; name a file that can be written", writeErr)
	}
	return err
}

// run makes the measurements on one rank. Only rank 0 prints the results.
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

// requireMemory checks that every rank has the kind of memory that -mem names. It is collective. If any rank lacks that
// memory, all ranks fail, and only the lowest rank that lacks it prints the reason.
func (s *suite) requireMemory(ctx context.Context, rt *runtime.Runtime) error {
	_, missing := s.memory.Of(rt)
	lacking, err := runtime.AllGather(ctx, rt.World(), missing != nil)
	switch first := slices.Index(lacking, true); {
	case err != nil || first < 0:
		return err
	case first == rt.Rank():
		return fmt.Errorf("-mem %s: %w; leave out -mem to measure host memory", s.memory, missing)
	}
	return jobStatus(1)
}
