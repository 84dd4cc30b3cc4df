package runtime

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestIPCNeedsNothingOfTheSourcesGPU(t *testing.T) {
	j, gpus := gpuJobOf(t, spec{ranks: 3})
	rt, src, dst := j.ranks[2], j.store(j.onGPU(0, 5000), testenv.Noise(1, 5000)), j.onGPU(1, 5000)
	gpus[0].Pause()
	check(t, rt.Wait(bg, rt.Copy(bg, dst, src)))
	j.want(dst, testenv.Noise(1, 5000))
}

func TestImportersCloseBeforeTheOwnerFrees(t *testing.T) {
	for name, end := range map[string]func(j *job, src dma.Region) error{
		"Free":  func(j *job, src dma.Region) error { return j.ranks[0].Free(src) },
		"Close": func(j *job, _ dma.Region) error { return errors.Join(j.close()...) },
	} {
		t.Run(name, func(t *testing.T) {
			j, gpus := gpuJobOf(t, spec{ranks: 3})
			src := j.onGPU(0, dedicatedBytes)
			for _, importer := range []int{1, 2, 1} {
				j.copiesBy("gpu-ipc", j.onGPU(importer, dedicatedBytes), src)
			}
			if a, b := gpus[1].Counts().Imports, gpus[2].Counts().Imports; a != 1 || b != 1 {
				t.Errorf("one allocation is open %d and %d times", a, b)
			}
			release, ended := gpus[2].HangCall("cuIpcCloseMemHandle"), make(chan error, 1)
			go func() { ended <- end(j, src) }()
			eventually(t, "one importer closing", func() bool { return gpus[1].Counts().Imports == 0 && gpus[2].Counts().Blocked == 1 })
			// The sleep gives the owner time to free too early. On a slow machine it can hide that bug, but cannot fail
			// the test.
			time.Sleep(20 * time.Millisecond)
			release()
			check(t, <-ended)
			eventually(t, "the owner freeing", func() bool { return gpus[0].Counts().Allocations == 0 })
			j.closeGPUJob(gpus)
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
	j.closeGPUJob(gpus)
}
