package runtime

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func TestStagingIsPipelinedThroughPinnedBuffers(t *testing.T) {
	j, gpus := gpuJob(t, 2, "")
	const size = 8 << 20
	rt, src, dst := j.ranks[0], j.store(j.onGPU(0, size), testenv.Noise(1, size)), j.onGPU(1, size)
	unpinned := gpus[0].Counts().UnpinnedCopies
	gpus[0].Pause()
	gpus[1].Pause()
	copied := rt.Copy(bg, dst, src)
	eventually(t, "four chunks on the source's stream at once", func() bool { return gpus[0].Counts().Queued >= 4 && rt.Stats().Pool.InUse == 4 })

	gpus[0].Resume()
	eventually(t, "back-pressure from the destination's GPU", func() bool { return j.ranks[1].core.Ledger.View(0).Paused })
	if !pending(rt, copied, 20*time.Millisecond) {
		t.Error("the copy completed before its bytes were on the GPU")
	}
	gpus[1].Resume()
	check(t, rt.Wait(bg, copied))
	if n := gpus[0].Counts().UnpinnedCopies - unpinned + gpus[1].Counts().UnpinnedCopies; n != 0 {
		t.Errorf("%d chunks went through pageable memory", n)
	}
	j.want(dst, testenv.Noise(1, size))
}

const chunkBytes = 256 << 10

// bytesAt returns how many bytes of one kind of work had been queued at an instant, and how many had finished.
func bytesAt(now time.Duration, work []gputest.Work, kind gputest.Kind) (queued, finished int64) {
	for _, w := range work {
		if w.Kind == kind && w.Queued <= now {
			queued += w.Bytes
		}
		if w.Kind == kind && w.Finished <= now {
			finished += w.Bytes
		}
	}
	return queued, finished
}

func TestStagingOverlapsItsThreeStages(t *testing.T) {
	j, gpus := gpuJob(t, 2, "-gex:obsize 512k")
	const size = 8 << 20
	rt, src, dst, from, to := j.ranks[0], j.onGPU(0, size), j.onGPU(1, size), gpus[0], gpus[1]
	// The stand-in driver is so fast that its streams would mostly be empty. So the test lets the source's GPU finish
	// only its first chunks, and the destination's none, until every stage has work.
	from.Pause()
	to.Pause()
	copied := rt.Copy(bg, dst, src)
	eventually(t, "several chunks on the source's stream", func() bool { return from.Counts().Queued >= 4 })
	release := from.HangCall("cuEventQuery")
	from.Resume()
	eventually(t, "those finishing unseen", func() bool { c := from.Counts(); return c.Blocked == 1 && c.Queued == 0 })
	from.Pause()
	release()
	eventually(t, "work on both streams", func() bool { return from.Counts().Queued > 0 && to.Counts().Queued > 0 })
	from.Resume()
	to.Resume()
	check(t, rt.Wait(bg, copied))

	record := append(from.Record(), to.Record()...)
	if !slices.ContainsFunc(record, func(w gputest.Work) bool {
		asked, downloaded := bytesAt(w.Queued, record, gputest.DtoH)
		arrived, uploaded := bytesAt(w.Queued, record, gputest.HtoD)
		return asked > downloaded && downloaded > arrived && arrived > uploaded
	}) {
		t.Errorf("at no instant were bytes leaving one GPU, between the two, and entering the other:\n%+v", record)
	}
}

func TestSmallCopyIsNotCompleteUntilItIsOnTheGPU(t *testing.T) {
	j, gpus := gpuJob(t, 2, "")
	rt, dst := j.ranks[0], j.onGPU(1, 100)
	gpus[1].Pause()
	copied := rt.Copy(bg, dst, j.filled(0, 1, 100))
	eventually(t, "the upload being queued", func() bool { return gpus[1].Counts().Queued > 0 })
	if !pending(rt, copied, 20*time.Millisecond) {
		t.Error("the copy completed before its bytes were on the GPU")
	}
	// The driver refuses to free memory that queued work uses.
	check(t, j.ranks[1].Free(dst))
	gpus[1].Resume()
	check(t, rt.Wait(bg, copied))
}

func TestBusyGPUsLeaveABufferForHostCopies(t *testing.T) {
	for _, count := range []int{1, 2, 3} {
		j, gpus := gpuJob(t, 4, fmt.Sprintf("-gex:obcount %d", count))
		rt, src := j.ranks[0], j.store(j.onGPU(0, 4<<20), testenv.Noise(1, 4<<20))
		dsts := []dma.Region{j.zeros(1, 4<<20), j.zeros(2, 4<<20)}
		gpus[0].Pause()
		staged := []Event{rt.Copy(bg, dsts[0], src), rt.Copy(bg, dsts[1], src)}
		eventually(t, "the GPU taking all that it may", func() bool { return gpus[0].Counts().Queued >= count })

		dst := j.zeros(3, 7200)
		check(t, rt.Wait(bg, rt.Copy(bg, dst, j.filled(0, 2, 7200))))
		j.want(dst, testenv.Noise(2, 7200))
		// Acknowledgements need no buffer, even on a link whose flow has none.
		check(t, j.ranks[2].Wait(bg, j.ranks[2].Copy(bg, j.zeros(0, 8), j.zeros(2, 8))))

		gpus[0].Resume()
		check(t, rt.Wait(bg, staged...))
		for _, dst := range dsts {
			j.want(dst, testenv.Noise(1, 4<<20))
		}
	}
}

func TestOneBufferStagesAnAllToAll(t *testing.T) {
	shareCores(t)
	for _, args := range []string{"-gex:obcount 1", "-gex:obcount 1 -gex:obsize 4k", "-gex:obcount 3 -gex:reclaim 0"} {
		j := newJob(t, spec{ranks: 4, nodes: 2, args: args, cuda: gputest.Library(t)})
		check(t, errors.Join(j.allToAll(2<<20+7, true)...))
	}
}

// slowGPUJob returns a job, and a function that copies from a slow GPU of rank 1 to both other ranks. The function
// reports whether a copy waited for an output buffer.
func slowGPUJob(t *testing.T, args string) (*job, func() bool) {
	t.Helper()
	const size = 1 << 20
	j, gpus := gpuJob(t, 3, args+" -ll:gpu 1")
	rt, src, left, right := j.ranks[1], j.onGPU(1, size), j.zeros(0, size), j.zeros(2, size)
	return j, func() bool {
		before := rt.Stats().Pool.Waits
		gpus[1].Pause()
		copied := rt.Merge(bg, rt.Copy(bg, left, src), rt.Copy(bg, right, src))
		if !pending(rt, copied, 50*time.Millisecond) {
			t.Fatal("a copy from a paused GPU completed")
		}
		gpus[1].Resume()
		check(t, rt.Wait(bg, copied))
		return rt.Stats().Pool.Waits > before
	}
}

func TestPoolThatHoldsUpAGPUGetsOneLineOfAdvice(t *testing.T) {
	j, exchange := slowGPUJob(t, "-gex:obcount 1")
	eventually(t, "advice", func() bool { return exchange() && j.stderr.String() != "" })
	check(t, errors.Join(j.close()...))
	advice := regexp.MustCompile(`^sluice: advice: rank 1's copies waited for an output buffer for \S+s of \S+s; (-gex:obcount \d+) would end that, .*\n$`).
		FindStringSubmatch(j.stderr.String())
	if advice == nil {
		t.Fatalf("want one line of advice:\n%s", &j.stderr)
	}
	_, exchange = slowGPUJob(t, advice[1])
	waited := exchange()
	if waited {
		t.Errorf("a copy still waits with %s", advice[1])
	}
}

// Such a reduction arrives in steps without the lock, whose reads end within elements.
func TestLargeReductionsIntoAGPUAreExactThoughItFallsBehind(t *testing.T) {
	const count, rounds = 3<<17 + 5, 3
	j, gpus := gpuJobOf(t, spec{ranks: 2, nodes: 2, simBytes: 100_003})
	rt, c, dst := j.ranks[0], j.counter(1, 0), regionAt[uint64](j, location{1, onDevice}, count)
	numbers, got := make([]uint64, count), make([]uint64, count)
	for i := range numbers {
		numbers[i] = uint64(i) * 0x9e3779b97f4a7c15
	}
	src := must(Attach(rt, numbers))
	check(t, rt.Wait(bg, Fill(bg, rt, dst, uint64(0))))
	gpus[1].Pause()
	for range rounds {
		Reduce[uint64](bg, rt, dst, src, Sum, Signal(c))
	}
	eventually(t, "a pause of the lane", func() bool { return j.linkOf(1, 0).Paused })
	j.pathOf(0, j.zeros(1, dedicatedBytes), j.zeros(0, dedicatedBytes))
	gpus[1].Resume()
	check(t, j.reached(c, rounds))
	check(t, j.ranks[1].Wait(bg, j.ranks[1].Copy(bg, must(Attach(j.ranks[1], got)), dst)))
	for i, sum := range got {
		if sum != rounds*numbers[i] {
			t.Fatalf("element %d is %d, want %d", i, sum, rounds*numbers[i])
		}
	}
}

// The destination keeps a staging buffer open for the rest of the copy, which never comes.
func TestCopyIntoAGPUThatStallsMidwayHoldsUpNothing(t *testing.T) {
	const size, arrives = 1 << 20, 100_000
	for _, then := range []string{"another copy", "Detach", "the source's death"} {
		t.Run(then, func(t *testing.T) {
			j, gpus := gpuJobOf(t, spec{ranks: 3, nodes: 3, simBytes: 16 << 10, args: "-wd:action error", adjust: victim(0)})
			defer j.abandon()
			ctx, cancel := context.WithTimeout(bg, 30*time.Second)
			defer cancel()
			rt := j.ranks[1]
			dst := must(AttachGPU[byte](rt, memoryOf(rt, true), gpu.Pointer(gpus[1].App(1).Alloc(size)), size))
			j.data[1].LimitReads(arrives)
			stalled := rt.Copy(bg, dst, j.filled(0, 1, size))
			eventually(t, "the first bytes", func() bool { return rt.core.Ledger.View(0).Received >= arrives })
			switch then {
			case "another copy":
				other := j.onGPU(1, 20_000)
				check(t, j.ranks[2].Wait(ctx, j.ranks[2].Copy(bg, other, j.filled(2, 2, 20_000))))
				j.data[1].LimitReads(-1)
				check(t, rt.Wait(ctx, stalled))
				j.want(other, testenv.Noise(2, 20_000))
				j.want(dst, testenv.Noise(1, size))
			case "Detach":
				check(t, rt.Detach(ctx, dst))
			default:
				j.kill(0)
				err := rt.Wait(ctx, stalled)
				verdictOf(t, err, watchdog.PeerLost)
				check(t, rt.Wait(ctx, MemorySafe(err)))
			}
		})
	}
}
