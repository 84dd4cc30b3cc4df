// Command interference measures what a large all-reduce costs the rest of a rank: the memory that it takes, and how
// long it holds up small copies. bench/limits.sh runs it:
//
//	sluice run -n 3 -nodes 3 -- interference [-size BYTES] [-attached]
//
// All ranks but the last take part in the all-reduce. Rank 0 meanwhile copies 8 B to rank 1, which is a member, and to
// the last rank, which is not. The program fails if a sum is wrong, or if a rank grows by more than maxGrowthBytes.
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
	"github.com/sluice/sluice/internal/collective/plan"
	"github.com/sluice/sluice/runtime"
)

const (
	mib            = 1 << 20
	maxGrowthBytes = 32 * mib
	// chunkBytes is the size of the copy whose time the small copies' times are compared with.
	chunkBytes = plan.ChunkBytes
)

func main() {
	log.SetFlags(0)
	size := flag.Int("size", 1<<30, "the `BYTES` of float32 to sum")
	attached := flag.Bool("attached", false, "use Go slices instead of regions from Alloc")
	flag.Parse()
	if *size < 4 || *size%4 != 0 {
		log.Fatalf("interference: -size %d: use a multiple of 4, from 4 up", *size)
	}
	ctx := context.Background()
	rt, err := runtime.Init(ctx, nil)
	if err != nil {
		log.Fatalf("interference: %v", err)
	}
	r := &rank{rt: rt, attached: *attached}
	if err := r.run(ctx, *size/4); err != nil {
		log.Fatalf("interference: %v", rt.Abort(err))
	}
	if err := rt.Close(); err != nil {
		log.Fatalf("interference: %v", err)
	}
}

// A rank is this process's part of the measurement.
type rank struct {
	rt       *runtime.Runtime
	attached bool
	// regionBytes is the size of all the regions that this program has made.
	regionBytes int64
}

// newRegion returns a region in which every element has the value, so that all its pages are resident.
func (r *rank) newRegion(count int, value float32) (region dma.Region, elements []float32, err error) {
	if r.attached {
		elements = make([]float32, count)
		region, err = runtime.Attach(r.rt, elements)
	} else {
		region, err = runtime.Alloc[float32](r.rt, r.rt.HostMemory(), count)
		if err == nil {
			elements, err = runtime.Slice[float32](r.rt, region)
		}
	}
	for i := range elements {
		elements[i] = value
	}
	r.regionBytes += region.Bytes()
	return region, elements, err
}

// A growth is a member's memory beyond its regions, before its first all-reduce and at the peak of that.
type growth struct{ BeforeBytes, PeakBytes int64 }

func (r *rank) run(ctx context.Context, count int) error {
	if r.rt.Size() < 3 {
		return errors.New("the job needs at least 3 ranks; start it with sluice run -n 3")
	}
	chunk, _, err := r.newRegion(chunkBytes/4, 1)
	if err != nil {
		return err
	}
	chunks, err := runtime.AllGather(ctx, r.rt.World(), chunk)
	if err != nil {
		return err
	}
	if r.rt.Rank() < r.rt.Size()-1 {
		if err := r.runMember(ctx, count, chunks); err != nil {
			return err
		}
	}
	return r.rt.World().Barrier(ctx)
}

func (r *rank) runMember(ctx context.Context, count int, chunks []dma.Region) error {
	members := r.rt.World().Ranks()[:r.rt.Size()-1]
	group, err := r.rt.Group("members", members...)
	if err != nil {
		return err
	}
	src, _, err := r.newRegion(count, float32(r.rt.Rank()+1))
	if err != nil {
		return err
	}
	dst, sums, err := r.newRegion(count, -1)
	if err != nil {
		return err
	}
	var took time.Duration
	allReduce := func() error {
		began := time.Now()
		err := r.rt.Wait(ctx, group.AllReduce(ctx, dst, src, runtime.Sum))
		took = time.Since(began)
		return err
	}

	// Reading the sizes takes time, so the memory and the latencies are measured in separate all-reduces.
	own, err := r.measureGrowth(ctx, group, allReduce)
	if err != nil {
		return err
	}
	want := float32(len(members) * (len(members) + 1) / 2)
	if i := slices.IndexFunc(sums, func(sum float32) bool { return sum != want }); i >= 0 {
		return fmt.Errorf("element %d of the sum is %v, want %v", i, sums[i], want)
	}
	growths, err := runtime.AllGather(ctx, group, own)
	if err != nil {
		return err
	}
	if r.rt.Rank() != 0 {
		return allReduce()
	}
	first := took
	latencies, err := measureLatencies(ctx, r.rt, chunks[0], chunks[1], chunks[len(members)], allReduce)
	if err != nil {
		return err
	}
	fmt.Printf("all-reduce of %s on %d ranks: %v the first time, %v the second\n%s",
		format.Bytes(src.Bytes()), len(members), first.Round(time.Millisecond), took.Round(time.Millisecond), latencies)
	return printGrowths(growths)
}

func (r *rank) measureGrowth(ctx context.Context, group *runtime.Group, allReduce func() error) (g growth, err error) {
	meter, err := r.newMemoryMeter()
	if err != nil {
		return g, err
	}
	sample := func() error {
		bytes, err := meter.read()
		g.PeakBytes = max(g.PeakBytes, bytes-r.regionBytes)
		return err
	}
	if err := errors.Join(sample(), group.Barrier(ctx)); err != nil {
		return g, err
	}
	g.BeforeBytes = g.PeakBytes
	err = repeatDuring(allReduce, 5*time.Millisecond, sample)
	return g, err
}

func printGrowths(growths []growth) (err error) {
	for rank, g := range growths {
		grown := g.PeakBytes - g.BeforeBytes
		fmt.Printf("rank %d, beyond its regions: %.1f MiB before, %.1f MiB at the peak, so %.1f MiB for the all-reduce\n",
			rank, float64(g.BeforeBytes)/mib, float64(g.PeakBytes)/mib, float64(grown)/mib)
		if grown > maxGrowthBytes {
			err = fmt.Errorf("the all-reduce took more than %s on rank %d", format.Bytes(maxGrowthBytes), rank)
		}
	}
	return err
}

// repeatDuring runs work in a goroutine, and calls step after each pause until work has returned, and once more then.
func repeatDuring(work func() error, pause time.Duration, step func() error) error {
	done, ticker := make(chan error, 1), time.NewTicker(pause)
	defer ticker.Stop()
	go func() { done <- work() }()
	for {
		select {
		case err := <-done:
			return errors.Join(err, step())
		case <-ticker.C:
			if err := step(); err != nil {
				return errors.Join(err, <-done)
			}
		}
	}
}
