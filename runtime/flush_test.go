package runtime

import (
	"testing"
	"time"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/testing/gputest"
)

func TestAHeldStreamSeesWhatRDMAHasWritten(t *testing.T) {
	t.Setenv("CUDA_MODULE_LOADING", "EAGER")
	for name, c := range map[string]struct {
		ordering gputest.RDMAOrdering
		canFlush bool
		// reader is the GPU of the held stream. The write goes to GPU 0.
		reader, flushes int
	}{
		"no ordering":                            {gputest.OrderedForNone, true, 0, 1},
		"ordering for the owner, read by a peer": {gputest.OrderedForOwner, true, 1, 1},
		"ordering for all":                       {gputest.OrderedForAll, true, 1, 0},
		"no ordering and no flush":               {gputest.OrderedForNone, false, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			const size = 1 << 20
			j, f := gpuFabricJob(t, "-ll:gpu_ids 0,1", nil)
			control, rt := f.gpus[1], j.ranks[1]
			control.OrderRDMAWrites(c.ordering, c.canFlush)
			app, memory := control.App(c.reader), must(rt.GPUMemories())[c.reader]
			src, input, output := j.filled(0, 1, size), j.onGPU(1, size), must(Alloc[byte](rt, memory, size))
			// The first copy has the GPU's trial, whose own work would make later writes visible.
			j.copyBy("gpudirect", 0, input, j.zeros(0, size))
			stream, before := app.NewStream(), control.Counts().RDMAFlushes

			// Where HoldStream cannot hold, it waits for the copy, which must then be let through.
			canHold := c.canFlush || c.ordering == gputest.OrderedForAll
			f.hold(true)
			copied := rt.Copy(bg, input, src)
			if !canHold {
				go func() {
					pending(rt, copied, 20*time.Millisecond) // A slow machine can only make this miss a fault.
					f.hold(false)
				}()
			}
			check(t, rt.HoldStream(bg, memory, gpu.Stream(stream), copied))
			app.CopyAsync(stream, uint64(j.pointerTo(output)), uint64(j.pointerTo(input)), size)
			f.hold(false)
			check(t, rt.Wait(bg, copied, rt.RecordStream(bg, memory, gpu.Stream(stream))))

			j.want(output, noise(1, size))
			if flushes := control.Counts().RDMAFlushes - before; flushes != c.flushes {
				t.Errorf("%d flushes, want %d", flushes, c.flushes)
			}
			j.closesWith(f.gpus)
		})
	}
}

func TestACopyWhoseFlushFailsIsNotComplete(t *testing.T) {
	j, f := gpuFabricJob(t, "", nil)
	rt, dst, src := j.ranks[0], j.onGPU(1, 1<<20), j.zeros(0, 1<<20)
	f.gpus[1].FailCall("cuFlushGPUDirectRDMAWrites", 999, 0)
	wantError(t, rt.Wait(bg, rt.Copy(bg, dst, src)), ErrGPU, "cuFlushGPUDirectRDMAWrites")
	j.copyBy("gpudirect", 0, dst, src)
}
