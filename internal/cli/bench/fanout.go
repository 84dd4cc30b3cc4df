package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/runtime"
)

// Fanout measures copies of Size bytes from rank 0 to every other rank, with Window in flight to each.
type Fanout struct {
	Size, Window int
	Memory       Memory
}

// Header implements [Measurement].
func (Fanout) Header() string {
	return fmt.Sprintf("%12s", "CPU us/copy") + rateHeader("copy", "copies")
}

// A FanoutResult is what [Fanout] measures.
type FanoutResult struct {
	Rate
	OpsPerCPUSecond float64 `json:"ops_per_cpu_s"`
}

// Text implements [Result].
func (r FanoutResult) Text() string {
	return fmt.Sprintf("%12.3f%s", 1e6/r.OpsPerCPUSecond, r.Rate.Text())
}

// BytesPerRank implements [Measurement]. It divides rank 0's memory for the copyPairs among the ranks.
func (b Fanout) BytesPerRank(int) float64 { return copyBytes(b.Size) * float64(b.Window) }

// Run implements [Measurement].
func (b Fanout) Run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (Result, error) {
	// The array is the source on rank 0, and the destination on the other ranks.
	buffers, err := newArray[byte](ctx, rt, b.Memory, b.Window, b.Size)
	if err != nil {
		return nil, err
	}
	var r FanoutResult
	t := trial{source: buffers.mirror, destination: buffers.mirror}
	if rt.Rank() == 0 {
		t.prepare = func(p phase) { pattern{phase: p.number}.fill(buffers.elements) }
		t.send = func(p phase) (s sample, err error) {
			s, r.OpsPerCPUSecond, err = b.send(ctx, rt, buffers, p.duration)
			return s, err
		}
	} else {
		t.check = func(p phase, _ []sample) error { return pattern{phase: p.number}.verify(buffers.elements, b.Size) }
	}
	samples, err := t.run(ctx, rt, duration)
	if err != nil {
		return nil, err
	}
	r.Rate = newRate(samples, b.Size, b.Window)
	return r, buffers.free(ctx, rt)
}

func (b Fanout) send(ctx context.Context, rt *runtime.Runtime, buffers array[byte], duration time.Duration) (_ sample, opsPerCPUSecond float64, _ error) {
	var pairs, firsts []copyPair
	for _, dst := range buffers.ofRank[1:] {
		more, err := layerPairs(dst, buffers.region, 0, 0, 0, b.Window)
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

// cpuTime returns the CPU time that this process has used.
func cpuTime() (time.Duration, error) {
	var t unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t)
	return time.Duration(t.Nano()), err
}
