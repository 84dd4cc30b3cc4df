package runtime

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func TestGPUCopiesWithinARankTakeTheRightPaths(t *testing.T) {
	j, _ := gpuJob(t, 1, "")
	rt, gpus := j.ranks[0], must(j.ranks[0].GPUMemories())
	src := j.filled(0, 1, 5000)
	for _, hop := range []struct {
		to   dma.Memory
		path string
	}{{gpus[0], "host-gpu"}, {gpus[0], "gpu"}, {gpus[1], "gpu-peer"}, {rt.HostMemory(), "host-gpu"}, {rt.HostMemory(), "memcpy"}} {
		dst := must(Alloc[byte](rt, hop.to, 5000))
		j.copyBy(hop.path, 0, dst, src)
		src = dst
	}
	j.want(src, testenv.Noise(1, 5000))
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
			j.want(after, testenv.Noise(1, 7200))
			errs := j.close()
			wantError(t, errs[broken], ErrGPU)
			check(t, errors.Join(slices.Delete(errs, broken, broken+1)...))
		})
	}
}

func TestGPUAllocationPastALimitFails(t *testing.T) {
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

func TestAskingForAnAbsentGPUFailsInit(t *testing.T) {
	for args, cuda := range map[string]string{"-ll:gpu 1": "", "-ll:gpu 3": gputest.Library(t), "-ll:gpu_ids 2": gputest.Library(t)} {
		_, errs := tryJob(t, spec{ranks: 1, args: args, cuda: cuda})
		wantError(t, errs[0], ErrGPU, "asks for")
	}
	memories, why := newJob(t, spec{ranks: 1}).ranks[0].GPUMemories()
	if len(memories) != 0 || !errors.Is(why, ErrGPU) {
		t.Errorf("without a driver: %v, %v", memories, why)
	}
}

func TestGPUsAreSharedOutByLocalRank(t *testing.T) {
	for args, want := range map[string]string{
		"": "[0 1] [2 3] ", "-ll:gpu 1": "[0] [1] ", "-ll:gpu_ids 3,1": "[3 1] [3 1] ",
	} {
		cuda, got := gputest.Library(t), ""
		gputest.Attach(t, cuda).Configure(4, 1<<30)
		for _, rt := range newJob(t, spec{ranks: 2, cuda: cuda, args: args}).ranks {
			var ordinals []int
			for _, info := range must(rt.GPUs()) {
				ordinals = append(ordinals, info.Ordinal)
			}
			got += fmt.Sprint(ordinals, " ")
		}
		if got != want {
			t.Errorf("%q gave %s, want %s", args, got, want)
		}
	}
}

func TestRanksDivideOnlyTheGPUsThatTheyBothSee(t *testing.T) {
	for want, visible := range map[string][][]int{
		"[00 01] [02 03] ": {{0, 1}, {2, 3}},
		"[00 01] [02] ":    {{0, 1}, {2, 1}},
		"[01] [00] ":       {{0, 1}, {0}},
	} {
		j, _ := gpuJobOf(t, spec{ranks: 2}, visible...)
		got := ""
		for _, rt := range j.ranks {
			var ends []string
			for _, info := range must(rt.GPUs()) {
				ends = append(ends, info.UUID[len(info.UUID)-2:])
			}
			got += fmt.Sprint(ends, " ")
		}
		if got != want {
			t.Errorf("ranks that see %v got the GPUs whose UUIDs end in %s, want %s", visible, got, want)
		}
	}
}
