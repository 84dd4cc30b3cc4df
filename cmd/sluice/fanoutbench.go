package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/runtime"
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
	s.needsPeer, s.header = true, fmt.Sprintf("%12s", "CPU us/copy")+rateHeader("copy", "copies")
	s.rows = []measurement{fanoutBench{size: (*sizes)[0], window: s.window, memory: s.memory}}
	return s, nil
}

type fanoutBench struct {
	size, window int
	memory       memoryKind
}

type fanoutResult struct {
	rate
	OpsPerCPUSecond float64 `json:"ops_per_cpu_s"`
}

func (r fanoutResult) text() string {
	return fmt.Sprintf("%12.3f%s", 1e6/r.OpsPerCPUSecond, r.rate.text())
}

// bytesPerRank has each rank's share of rank 0's pairs.
func (b fanoutBench) bytesPerRank(int) float64 { return copyBytes(b.size) * float64(b.window) }

func (b fanoutBench) run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (result, error) {
	// It is the source on rank 0, and the destination elsewhere.
	buffers, err := newArray[byte](ctx, rt, b.memory, b.window, b.size)
	if err != nil {
		return nil, err
	}
	var r fanoutResult
	t := trial{source: buffers.mirror, destination: buffers.mirror}
	if rt.Rank() == 0 {
		t.prepare = func(p phase) { pattern{phase: p.number}.fill(buffers.elements) }
		t.send = func(p phase) (s sample, err error) {
			s, r.OpsPerCPUSecond, err = b.send(ctx, rt, buffers, p.duration)
			return s, err
		}
	} else {
		t.check = func(p phase, _ []sample) error {
			if !(pattern{phase: p.number}).matches(buffers.elements) {
				return fmt.Errorf("the %d B copies from rank 0 did not arrive intact", b.size)
			}
			return nil
		}
	}
	samples, err := t.run(ctx, rt, duration)
	if err != nil {
		return nil, err
	}
	r.rate = newRate(samples, b.size, b.window)
	return r, buffers.free(rt)
}

func (b fanoutBench) send(ctx context.Context, rt *runtime.Runtime, buffers array[byte], duration time.Duration) (_ sample, opsPerCPUSecond float64, _ error) {
	var pairs, firsts []copyPair
	for _, dst := range buffers.ofRank[1:] {
		more, err := layerPairs(dst, buffers.region, 0, 0, 0, b.window)
		if err != nil {
			return sample{}, 0, err
		}
		pairs, firsts = append(pairs, more...), append(firsts, more[0])
	}
	path, err := pathsOf(ctx, rt, firsts)
	if err != nil {
		return sample{}, 0, err
	}
	before, beforeErr := cpuTime()
	s, err := repeatWindows(ctx, rt, len(pairs), duration, func(events []runtime.Event) { submitCopies(ctx, rt, pairs, events) })
	after, afterErr := cpuTime()
	s.path = path
	return s, float64(s.ops) / (after - before).Seconds(), errors.Join(err, beforeErr, afterErr)
}

// cpuTime returns what this process has used.
func cpuTime() (time.Duration, error) {
	var t unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t)
	return time.Duration(t.Nano()), err
}
