// Command behind measures how long a large copy holds up small ones to the same peer. bench/limits.sh runs it:
//
//	sluice run -n 2 -nodes 2 -- behind [-size BYTES] [-attached] [-reduce]
//
// In each round, rank 0 submits a large copy to rank 1, and a copy of 8 B right behind it. It goes on making copies of 8 B,
// one at a time, until the large one has completed. The program fails if, in the median round, the first small copy takes
// more than a hundredth of the large one's time.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/runtime"
)

const (
	rounds = 7
	// pause is between two small copies, so that they take little CPU time from the large one.
	pause = time.Millisecond
)

var (
	size     = flag.Int("size", 1<<30, "the `BYTES` of the large copy")
	attached = flag.Bool("attached", false, "use Go slices instead of regions from Alloc")
	reduce   = flag.Bool("reduce", false, "make the large copy a sum")
)

func main() {
	log.SetFlags(0)
	flags := runtime.Flags(flag.CommandLine)
	flag.Parse()
	if *size < 8 || *size%8 != 0 {
		log.Fatalf("behind: -size %d: use a multiple of 8, from 8 up", *size)
	}
	ctx := context.Background()
	rt, err := runtime.Init(ctx, nil, flags)
	if err != nil {
		log.Fatalf("behind: %v", err)
	}
	if err := run(ctx, rt); err != nil {
		log.Fatalf("behind: %v", rt.Abort(err))
	}
	if err := rt.Close(); err != nil {
		log.Fatalf("behind: %v", err)
	}
}

// regions are a rank's ends of the two copies.
type regions struct{ Large, Small dma.Region }

func newRegion(rt *runtime.Runtime, count int) (dma.Region, error) {
	if *attached {
		return runtime.Attach(rt, make([]int64, count))
	}
	return runtime.Alloc[int64](rt, rt.HostMemory(), count)
}

func run(ctx context.Context, rt *runtime.Runtime) error {
	if rt.Size() != 2 {
		return errors.New("the job needs 2 ranks; start it with sluice run -n 2")
	}
	large, largeErr := newRegion(rt, *size/8)
	small, smallErr := newRegion(rt, 1)
	if err := errors.Join(largeErr, smallErr); err != nil {
		return err
	}
	all, err := runtime.AllGather(ctx, rt.World(), regions{large, small})
	if err == nil && rt.Rank() == 0 {
		err = measure(ctx, rt, all[1], all[0])
	}
	if err != nil {
		return err
	}
	return rt.World().Barrier(ctx)
}

// A round holds the times of the large copy, and of the small ones in order.
type round struct {
	large time.Duration
	small []time.Duration
	path  dma.Path
}

func runRound(ctx context.Context, rt *runtime.Runtime, dst, src regions) (r round, err error) {
	began := time.Now()
	var large runtime.Event
	if *reduce {
		large = runtime.Reduce[int64](ctx, rt, dst.Large, src.Large, runtime.Sum, runtime.RecordPath(&r.path))
	} else {
		large = rt.Copy(ctx, dst.Large, src.Large, runtime.RecordPath(&r.path))
	}
	for {
		smallBegan := time.Now()
		if err := rt.Wait(ctx, rt.Copy(ctx, dst.Small, src.Small)); err != nil {
			return r, err
		}
		r.small = append(r.small, time.Since(smallBegan))
		paused, cancel := context.WithTimeout(ctx, pause)
		err := rt.Wait(paused, large)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			r.large = time.Since(began)
			return r, err
		}
	}
}

func measure(ctx context.Context, rt *runtime.Runtime, dst, src regions) error {
	// The first round connects, and gives the regions their pages, so it is not counted.
	warmUp, err := runRound(ctx, rt, dst, src)
	if err != nil {
		return err
	}
	var large, first, small []time.Duration
	for range rounds {
		r, err := runRound(ctx, rt, dst, src)
		if err != nil {
			return err
		}
		large, first, small = append(large, r.large), append(first, r.small[0]), append(small, r.small...)
	}
	share := percentile(first, 50).Seconds() / percentile(large, 50).Seconds()
	fmt.Printf("%s by %v takes %v, and 8 B right behind it %v, which is 1/%.0f of that\n",
		format.Bytes(int64(*size)), warmUp.path, percentile(large, 50), percentile(first, 50), 1/share)
	fmt.Printf("all %d copies of 8 B meanwhile: median %v, 99%% %v, worst %v\n",
		len(small), percentile(small, 50), percentile(small, 99), percentile(small, 100))
	if share > 0.01 {
		return errors.New("the small copy took more than a hundredth of the large one's time")
	}
	return nil
}

func percentile(times []time.Duration, percent int) time.Duration {
	return slices.Sorted(slices.Values(times))[(len(times)-1)*percent/100].Round(time.Microsecond)
}
