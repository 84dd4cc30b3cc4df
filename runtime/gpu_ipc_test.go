package runtime

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/testing/gputest"
)

// aloneBytes is enough for a region to have one of the driver's allocations to itself.
const aloneBytes = 1 << 20

// copiesBy has the last rank make some copies at once, and checks their path and bytes.
func (j *job) copiesBy(want string, dst, src dma.Region) {
	j.t.Helper()
	const parts = 4
	rt, n := j.ranks[len(j.ranks)-1], int(src.Bytes())
	j.store(dst, make([]byte, n))
	j.store(src, noise(1, n))
	var paths [parts]dma.Path
	var copies []Event
	for i := range parts {
		lo, hi := n*i/parts, n*(i+1)/parts
		copies = append(copies, rt.Copy(bg, span(dst, lo, hi), span(src, lo, hi), RecordPath(&paths[i])))
	}
	check(j.t, rt.Wait(bg, copies...))
	for _, path := range paths {
		if path.String() != want {
			j.t.Errorf("%v to %v took %v, want %s", src, dst, path, want)
		}
	}
	j.want(dst, noise(1, n))
}

// closesWith checks that the job prints one line, or none, and leaves the drivers as it found them.
func (j *job) closesWith(gpus []*gputest.Control, notice ...string) {
	j.t.Helper()
	check(j.t, errors.Join(j.close()...))
	said := j.stderr.String()
	if wantPhrases(j.t, said, notice...); strings.Count(said, "\n") != min(len(notice), 1) {
		j.t.Errorf("the job printed:\n%s", said)
	}
	for rank, control := range gpus {
		if c := control.Counts(); c.Live != (gputest.Live{}) || c.Refusals > 0 {
			j.t.Errorf("rank %d left %+v, and broke %d rules: %s", rank, c.Live, c.Refusals, c.LastRefusal)
		}
	}
}

func TestRefusedIPCFallsBackWithOneNotice(t *testing.T) {
	for name, c := range map[string]struct {
		refuse func(gpus []*gputest.Control)
		reason string
	}{
		"by the source":       {func(gpus []*gputest.Control) { gpus[0].RefuseIPC() }, "cuIpcGetMemHandle: CUDA_ERROR_NOT_SUPPORTED"},
		"by the destination":  {func(gpus []*gputest.Control) { gpus[1].RefuseIPC() }, "cuIpcOpenMemHandle: CUDA_ERROR_NOT_SUPPORTED"},
		"without peer access": {func(gpus []*gputest.Control) { gpus[1].DenyPeerAccess() }, "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED"},
	} {
		t.Run(name, func(t *testing.T) {
			j, gpus := gpuJobOf(t, spec{ranks: 3})
			c.refuse(gpus)
			for range 2 {
				j.copiesBy("staged-shm", j.onGPU(1, aloneBytes), j.onGPU(0, aloneBytes))
			}
			j.closesWith(gpus, "CUDA IPC was refused", c.reason)
		})
	}
}

func TestIPCNeedsNothingOfTheSourcesGPU(t *testing.T) {
	j, gpus := gpuJobOf(t, spec{ranks: 3})
	rt, src, dst := j.ranks[2], j.store(j.onGPU(0, 5000), noise(1, 5000)), j.onGPU(1, 5000)
	gpus[0].Pause()
	check(t, rt.Wait(bg, rt.Copy(bg, dst, src)))
	j.want(dst, noise(1, 5000))
}

func TestImportersCloseBeforeTheOwnerFrees(t *testing.T) {
	for name, end := range map[string]func(j *job, src dma.Region) error{
		"Free":  func(j *job, src dma.Region) error { return j.ranks[0].Free(src) },
		"Close": func(j *job, _ dma.Region) error { return errors.Join(j.close()...) },
	} {
		t.Run(name, func(t *testing.T) {
			j, gpus := gpuJobOf(t, spec{ranks: 3})
			src := j.onGPU(0, aloneBytes)
			for _, importer := range []int{1, 2, 1} {
				j.copiesBy("gpu-ipc", j.onGPU(importer, aloneBytes), src)
			}
			if a, b := gpus[1].Counts().Imports, gpus[2].Counts().Imports; a != 1 || b != 1 {
				t.Errorf("one allocation is open %d and %d times", a, b)
			}
			release, ended := gpus[2].HangCall("cuIpcCloseMemHandle"), make(chan error, 1)
			go func() { ended <- end(j, src) }()
			eventually(t, "one importer closing", func() bool { return gpus[1].Counts().Imports == 0 && gpus[2].Counts().Blocked == 1 })
			// A slow machine can only make this miss a fault.
			time.Sleep(20 * time.Millisecond)
			release()
			check(t, <-ended)
			eventually(t, "the owner freeing", func() bool { return gpus[0].Counts().Allocations == 0 })
			j.closesWith(gpus)
		})
	}
}

func TestDetachWaitsUntilImportersHaveClosed(t *testing.T) {
	j, gpus := gpuJobOf(t, spec{ranks: 2})
	rt, app := j.ranks[0], gpus[0].App(0)
	pointer := app.Alloc(5000)
	src := must(AttachGPU[byte](rt, memoryOf(rt, true), gpu.Pointer(pointer), 5000))
	j.copiesBy("gpu-ipc", j.onGPU(1, 5000), src)

	release := gpus[1].HangCall("cuIpcCloseMemHandle")
	briefly, cancel := context.WithTimeout(bg, 20*time.Millisecond)
	defer cancel()
	wantError(t, rt.Detach(briefly, src), context.DeadlineExceeded)
	release()
	check(t, errors.Join(rt.Detach(bg, src), app.Free(pointer)))
	j.closesWith(gpus)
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
