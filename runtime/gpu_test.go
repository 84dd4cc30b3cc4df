package runtime

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/watchdog"
)

// gpuJob gives each rank a node and a driver of its own, so that a test can pause
// or break one end of a copy.
func gpuJob(t *testing.T, ranks int, args string) (*job, []*gputest.Control) {
	t.Helper()
	return gpuJobOf(t, spec{ranks: ranks, nodes: ranks, args: args})
}

// gpuJobOf gives each rank of any job a driver of its own, as a process has. visible may
// say which of the machine's GPUs each rank sees.
func gpuJobOf(t *testing.T, s spec, visible ...[]int) (*job, []*gputest.Control) {
	t.Helper()
	libraries, controls, adjust := make([]string, s.ranks), make([]*gputest.Control, s.ranks), s.adjust
	for rank := range libraries {
		libraries[rank] = gputest.Library(t)
		controls[rank] = gputest.Attach(t, libraries[rank])
		if visible != nil {
			controls[rank].Show(visible[rank]...)
		}
	}
	s.adjust = func(rank int, env *environment) {
		if env.cuda = libraries[rank]; adjust != nil {
			adjust(rank, env)
		}
	}
	return newJob(t, s), controls
}

func (j *job) onGPU(rank, n int) dma.Region {
	return must(Alloc[byte](j.ranks[rank], memoryOf(j.ranks[rank], true), n))
}

// eventually waits for something that another thread is sure to do.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s never happened", what)
		}
	}
}

func TestPathsWithinARank(t *testing.T) {
	j, _ := gpuJob(t, 1, "")
	rt, gpus := j.ranks[0], must(j.ranks[0].GPUMemories())
	src := j.filled(0, 1, 5000)
	for i, hop := range []struct {
		to   dma.Memory
		path string
	}{{gpus[0], "host-gpu"}, {gpus[0], "gpu"}, {gpus[1], "gpu-peer"}, {rt.HostMemory(), "host-gpu"}, {rt.HostMemory(), "memcpy"}} {
		dst := must(Alloc[byte](rt, hop.to, 5000))
		var path dma.Path
		if check(t, rt.Wait(bg, rt.Copy(bg, dst, src, RecordPath(&path)))); path.String() != hop.path {
			t.Errorf("hop %d took %v, want %s", i, path, hop.path)
		}
		src = dst
	}
	j.want(src, noise(1, 5000))
}

func TestStagingIsPipelinedThroughPinnedBuffers(t *testing.T) {
	j, gpus := gpuJob(t, 2, "")
	const size = 8 << 20
	rt, src, dst := j.ranks[0], j.store(j.onGPU(0, size), noise(1, size)), j.onGPU(1, size)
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
	j.want(dst, noise(1, size))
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
		rt, src := j.ranks[0], j.store(j.onGPU(0, 4<<20), noise(1, 4<<20))
		dsts := []dma.Region{j.zeros(1, 4<<20), j.zeros(2, 4<<20)}
		gpus[0].Pause()
		staged := []Event{rt.Copy(bg, dsts[0], src), rt.Copy(bg, dsts[1], src)}
		eventually(t, "the GPU taking all that it may", func() bool { return gpus[0].Counts().Queued >= count })

		dst := j.zeros(3, 7200)
		check(t, rt.Wait(bg, rt.Copy(bg, dst, j.filled(0, 2, 7200))))
		j.want(dst, noise(2, 7200))
		// Acknowledgements need no buffer, even on a link whose flow has none.
		check(t, j.ranks[2].Wait(bg, j.ranks[2].Copy(bg, j.zeros(0, 8), j.zeros(2, 8))))

		gpus[0].Resume()
		check(t, rt.Wait(bg, staged...))
		for _, dst := range dsts {
			j.want(dst, noise(1, 4<<20))
		}
	}
}

func TestGPUFailureFailsTheCopyAndSparesTheLink(t *testing.T) {
	t.Parallel()
	for broken, name := range []string{"source", "destination"} {
		t.Run(name, func(t *testing.T) {
			j, gpus := gpuJob(t, 3, "-gex:obsize 64k -wd:action error")
			rt, src, dst := j.ranks[2], j.onGPU(0, 32<<20), j.onGPU(1, 32<<20)
			// With the destination paused, the copy stops halfway through a fragment.
			gpus[1].Pause()
			copied := rt.Copy(bg, dst, src)
			eventually(t, "the copy getting stuck", func() bool { return j.ranks[1].core.Ledger.View(0).Paused })
			gpus[broken].Fail(broken)
			gpus[1].Resume()
			err := rt.Wait(bg, copied)
			wantError(t, err, ErrGPU, fmt.Sprintf("gpu-error: rank %d", broken))
			wantPhrases(t, verdictOf(t, err, watchdog.GPUError).String(), "LAUNCH_FAILED (719)", "likely the application's")

			after := j.zeros(1, 7200)
			check(t, rt.Wait(bg, rt.Copy(bg, after, j.filled(0, 1, 7200))))
			j.want(after, noise(1, 7200))
			errs := j.close()
			wantError(t, errs[broken], ErrGPU)
			check(t, errors.Join(slices.Delete(errs, broken, broken+1)...))
		})
	}
}

func TestGPUMemoryLimits(t *testing.T) {
	j, _ := gpuJob(t, 1, "-ll:fsize 1")
	rt, memory := j.ranks[0], memoryOf(j.ranks[0], true)
	first := j.onGPU(0, 1<<20)
	_, err := Alloc[byte](rt, memory, 1)
	wantError(t, err, ErrOutOfMemory, "-ll:fsize")
	_, err = Slice[byte](rt, first)
	wantError(t, err, ErrInvalid, "copy it to a host region")
	check(t, rt.Free(first))
	j.want(j.onGPU(0, 1<<20), make([]byte, 1<<20))

	j, _ = gpuJob(t, 1, "")
	_, err = Alloc[byte](j.ranks[0], memoryOf(j.ranks[0], true), 1<<40)
	wantError(t, err, ErrOutOfMemory, "gpu0")
}

func TestAskingForAnAbsentGPU(t *testing.T) {
	for args, cuda := range map[string]string{"-ll:gpu 1": "", "-ll:gpu 3": gputest.Library(t), "-ll:gpu_ids 2": gputest.Library(t)} {
		_, errs := tryJob(t, spec{ranks: 1, args: args, cuda: cuda})
		wantError(t, errs[0], ErrGPU, "asks for")
	}
	memories, why := newJob(t, spec{ranks: 1}).ranks[0].GPUMemories()
	if len(memories) != 0 || !errors.Is(why, ErrGPU) {
		t.Errorf("without a driver: %v, %v", memories, why)
	}
}
