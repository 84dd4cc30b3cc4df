package runtime

import (
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func (j *job) counter(owner int, feeders ...int) Counter {
	return must(j.ranks[owner].NewCounter("arrivals", feeders...))
}

func (j *job) ownerOf(c Counter) *Runtime { return j.ranks[c.id.Rank] }

// reached waits, on its owner, until a counter has reached n.
func (j *job) reached(c Counter, n uint64) error {
	rt := j.ownerOf(c)
	return rt.Wait(bg, rt.Reached(bg, c, n))
}

func (j *job) wantCount(c Counter, want uint64) {
	j.t.Helper()
	if got, _ := j.ownerOf(c).Count(c); got != want {
		j.t.Fatalf("%v is at %d, want %d", c, got, want)
	}
}

// wantExactly checks that a counter with one feeder has reached n and will not pass it. Signals are counted in order,
// so a second count of any of them would come before the one that it adds.
func (j *job) wantExactly(c Counter, feeder int, n uint64) {
	j.t.Helper()
	const marker = 1000
	rt := j.ranks[feeder]
	check(j.t, rt.Wait(bg, rt.Add(bg, c, marker)))
	check(j.t, j.reached(c, marker))
	j.wantCount(c, marker+n)
}

func TestASignalProvesItsBytesOnEveryPath(t *testing.T) {
	shareCores(t)
	onEachPlacement(t, "", func(t *testing.T, j *job, rt *Runtime, p placement) {
		c, signals := j.counter(p.dst.rank, p.requester), uint64(0)
		for _, kind := range copyKinds {
			sizes := []int{16}
			if kind.pieces <= 2 {
				sizes = append(sizes, p.asyncBytes())
			}
			for _, n := range sizes {
				dst, src := j.ends(p, n)
				copied := kind.submit(rt, dst, src, Signal(c))
				signals++
				check(t, j.reached(c, signals))
				j.want(dst, testenv.Noise(1, n))
				check(t, rt.Wait(bg, copied))
			}
		}
		dst, src := j.ends(p, 0)
		check(t, rt.Wait(bg, rt.Copy(bg, dst, src, Signal(c)), rt.CopyBlocks(bg, dst, src, nil, Signal(c))))
		j.wantExactly(c, p.requester, signals+2)
	})
}

func TestFillsPlansAndIndexedCopiesSignalOnce(t *testing.T) {
	onEveryNetwork(t, spec{ranks: 3}, func(t *testing.T, j *job) {
		rt, c, src := j.ranks[0], j.counter(1, 0), j.filled(0, 1, 2)
		data := j.load(src)
		// The index is on a third rank, so fetching it is a piece that must not signal.
		index := must(Alloc[int32](j.ranks[2], j.ranks[2].HostMemory(), 2))
		j.store(index, []byte{1, 0, 0, 0, 0, 0, 0, 0})
		for i, op := range []struct {
			submit func(dst dma.Region) Event
			want   []byte
		}{
			{func(dst dma.Region) Event { return Fill(bg, rt, dst, byte(7), Signal(c)) }, []byte{7, 7}},
			{func(dst dma.Region) Event { return must(rt.PlanCopy(dst, src)).Start(bg, Signal(c)) }, data},
			{func(dst dma.Region) Event { return rt.Gather(bg, dst, src, index, Signal(c)) }, []byte{data[1], data[0]}},
			{func(dst dma.Region) Event { return rt.Scatter(bg, dst, src, index, Signal(c)) }, []byte{data[1], data[0]}},
		} {
			dst := j.zeros(1, 2)
			op.submit(dst)
			check(t, j.reached(c, uint64(i+1)))
			j.want(dst, op.want)
		}
		j.wantExactly(c, 0, 4)
	})
}

// The trailer of a signaled copy may begin a fragment, or an output buffer, of its own.
func TestSignaledCopiesOfAwkwardSizes(t *testing.T) {
	j, gpus := gpuJobOf(t, spec{ranks: 2, nodes: 2, args: "-gex:obsize 4K"})
	rt, c, signals := j.ranks[0], j.counter(1, 0), uint64(0)
	sizes := []int{1<<20 - 1, 1 << 20}
	for n := 3980; n < 4060; n++ {
		sizes = append(sizes, n)
	}
	for _, at := range []storage{allocated, onDevice} {
		for _, n := range sizes {
			dst, src := j.ends(placement{src: location{0, at}, dst: location{1, at}}, n)
			rt.Copy(bg, dst, src, Signal(c))
			signals++
			check(t, j.reached(c, signals))
			j.want(dst, testenv.Noise(1, n))
		}
	}
	j.closeGPUJob(gpus)
}

func TestOneFeedersSignalsCountInTheOrderOfTheirStarts(t *testing.T) {
	simulate(t, spec{ranks: 3, args: noTimeouts}, func(t *testing.T, j *job) {
		rt, c, gate := j.ranks[0], j.counter(1, 0), j.ranks[0].NewUserEvent("")
		// This one has not started, so it holds nothing back.
		rt.Add(bg, c, 100, After(gate.Event()))
		j.hold(2, true)
		slow := rt.Copy(bg, j.zeros(1, 8), j.zeros(2, 8), Signal(c))
		check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8), Signal(c)), rt.Add(bg, c, 10)))
		synctest.Wait()
		j.wantCount(c, 0)
		j.hold(2, false)
		check(t, rt.Wait(bg, slow))
		j.wantCount(c, 12)
		rt.Trigger(bg, gate)
		check(t, j.reached(c, 112))
	})
}

// Each rank passes rows on to the next without waiting for its copies, and large rows are slower than small ones.
func TestAWavefrontNeedsOneCounterForEachRank(t *testing.T) {
	const ranks, rows = 3, 40
	onEveryNetwork(t, spec{ranks: ranks}, func(t *testing.T, j *job) {
		var grid [ranks][rows]dma.Region
		var counters [ranks]Counter
		size := func(row int) int { return []int{300_000, 8, 8, 8}[row%4] }
		for row := range rows {
			grid[0][row] = j.filled(0, uint64(row), size(row))
			for rank := 1; rank < ranks; rank++ {
				grid[rank][row] = j.zeros(rank, size(row))
			}
		}
		for rank := 1; rank < ranks; rank++ {
			counters[rank] = j.counter(rank, rank-1)
		}
		j.all(func(rt *Runtime) error {
			rank := rt.Rank()
			for row := 0; row < rows && rank < ranks-1; row++ {
				var arrived Event
				if rank > 0 {
					arrived = rt.Reached(bg, counters[rank], uint64(row+1))
				}
				rt.Copy(bg, grid[rank+1][row], grid[rank][row], After(arrived), Signal(counters[rank+1]))
			}
			return nil
		})
		for row := range rows {
			check(t, j.reached(counters[ranks-1], uint64(row+1)))
			j.want(grid[ranks-1][row], j.load(grid[0][row]))
		}
	})
}

func TestAHaloExchangeWorksWithRoomForOneOperation(t *testing.T) {
	const ranks, steps = 3, 20
	onEveryNetwork(t, spec{ranks: ranks, args: "-ll:inflight 1"}, func(_ *testing.T, j *job) {
		type side struct {
			Halo          dma.Region
			Arrived, Free Counter
		}
		j.all(func(rt *Runtime) error {
			left, right := (rt.Rank()+ranks-1)%ranks, (rt.Rank()+1)%ranks
			own, edge := side{j.zeros(rt.Rank(), 1), j.counter(rt.Rank(), left), j.counter(rt.Rank(), right)}, j.zeros(rt.Rank(), 1)
			sides := must(AllGather(bg, rt.World(), own))
			for step := range uint64(steps) {
				j.store(edge, []byte{byte(step)})
				arrived := rt.Reached(bg, own.Arrived, step+1)
				sent := rt.Copy(bg, sides[right].Halo, edge, After(rt.Reached(bg, own.Free, step)), Signal(sides[right].Arrived))
				if err := rt.Wait(bg, arrived, sent); err != nil {
					return err
				}
				if got := j.load(own.Halo)[0]; got != byte(step) {
					return fmt.Errorf("step %d got the halo of step %d", step, got)
				}
				rt.Add(bg, sides[left].Free, 1)
			}
			return nil
		})
	})
}

func TestWaitsEndInTheOrderOfTheirCounts(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		const n = 500
		rt, c := j.ranks[0], j.counter(0)
		waits := make([]Event, n+1)
		for i := range n {
			wanted := i*7%n + 1
			waits[wanted] = rt.Reached(bg, c, uint64(wanted))
		}
		for wanted := 3; wanted <= n; wanted += 3 {
			rt.Cancel(waits[wanted])
		}
		for count := 1; count < n; count++ {
			rt.Add(bg, c, 1)
			if count%3 == 0 {
				wantError(t, rt.Wait(bg, waits[count]), ErrCanceled)
			} else {
				check(t, endsSoon(t, rt, waits[count]))
			}
			if count%3 != 2 && !pending(rt, waits[count+1], time.Microsecond) {
				t.Fatalf("the wait for %d ended at %d", count+1, count)
			}
		}
		// Another rank can depend on a wait, and a count never wraps around.
		other := j.ranks[1]
		merged := other.Merge(bg, waits[n])
		other.Add(bg, c, math.MaxUint64)
		check(t, other.Wait(bg, merged))
		j.wantCount(c, math.MaxUint64)
	})
}

func TestReachedAlsoWaitsForItsPreconditions(t *testing.T) {
	simulate(t, spec{ranks: 1}, func(t *testing.T, j *job) {
		rt, c, gate := j.ranks[0], j.counter(0), j.ranks[0].NewUserEvent("")
		wait := rt.Reached(bg, c, 0, After(gate.Event()))
		if !pending(rt, wait, time.Second) {
			t.Fatal("the wait ended before its precondition")
		}
		rt.Trigger(bg, gate)
		check(t, rt.Wait(bg, wait))
	})
}

func TestSignalsToAStoppedRankHoldTheirSenderBack(t *testing.T) {
	simulate(t, spec{ranks: 2, nodes: 1, args: noTimeouts + " -ll:inflight 8"}, func(t *testing.T, j *job) {
		const n = 3000
		rt, c, dst, src := j.ranks[0], j.counter(1, 0), j.zeros(1, 8), j.zeros(0, 8)
		check(t, rt.Wait(bg, rt.Copy(bg, dst, src, Signal(c))))
		j.hold(1, true)
		done := make(chan none)
		go func() {
			defer close(done)
			for range n / 2 {
				rt.Copy(bg, dst, src, Signal(c))
				rt.Add(bg, c, 1)
			}
		}()
		synctest.Wait()
		if rt.core.Ledger.Waits.Load().AtLimit != 1 {
			t.Error("the sender ran ahead without bound")
		}
		j.hold(1, false)
		<-done
		check(t, j.reached(c, n+1))
	})
}

func TestSignalsAllocateNothing(t *testing.T) {
	for _, nodes := range []int{1, 2} {
		j := newJob(t, spec{ranks: 2, nodes: nodes})
		rt, c, dst, src, count := j.ranks[0], j.counter(1, 0), j.zeros(1, 8), j.zeros(0, 8), uint64(0)
		round := func() {
			count += 2
			arrived := j.ranks[1].Reached(bg, c, count)
			check(t, rt.Wait(bg, rt.Copy(bg, dst, src, Signal(c)), rt.Add(bg, c, 1)))
			check(t, j.ranks[1].Wait(bg, arrived))
		}
		// The watchdog also allocates, but only in some rounds.
		least := math.Inf(1)
		for i := 0; i < 500 && least > 0; i++ {
			least = min(least, testing.AllocsPerRun(1, round))
		}
		if least != 0 {
			t.Errorf("on %d hosts, a round makes %v allocations", nodes, least)
		}
	}
}

func TestATracedCopyKeepsBothItsSignalAndItsTrace(t *testing.T) {
	tracer := newAppTracer()
	simulate(t, spec{ranks: 3, options: tracer.options()}, func(t *testing.T, j *job) {
		ctx, span := tracer.Tracer("test").Start(bg, "step")
		defer span.End()
		rt, c := j.ranks[2], j.counter(1, 2)
		arrived := j.ranks[1].Reached(ctx, c, 1)
		check(t, rt.Wait(ctx, rt.Copy(ctx, j.zeros(1, 8), j.zeros(0, 8), Signal(c)), arrived))
		j.closeCleanly()
		for _, s := range tracer.spans() {
			if s.Trace != span.SpanContext().TraceID().String() {
				t.Errorf("%s is in another trace", s.Name)
			}
		}
		onlySpan(t, tracer.spans(), "copy destination")
	})
}
