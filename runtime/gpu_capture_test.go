package runtime

import (
	"context"
	goruntime "runtime"
	"testing"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/testing/gputest"
)

// whileCapturing calls f while the application of each rank captures a graph in global mode, and checks that the
// captures stay valid. f gets the first rank's stream.
func whileCapturing(t *testing.T, gpus []*gputest.Control, f func(gpu.Stream)) {
	t.Helper()
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	var streams []uintptr
	for rank, control := range gpus {
		streams = append(streams, control.App(0).NewStream())
		control.App(0).BeginCapture(streams[rank])
	}
	f(gpu.Stream(streams[0]))
	for rank, control := range gpus {
		check(t, control.App(0).EndCapture(streams[rank]))
		if control.CaptureIsRelaxed() {
			t.Errorf("rank %d has left the application's thread in relaxed mode", rank)
		}
	}
}

func TestCopiesRunBesideAGraphCapture(t *testing.T) {
	for path, nodes := range map[string]int{"gpu-ipc": 1, "staged-tcp": 2} {
		t.Run(path, func(t *testing.T) {
			j, gpus := gpuJobOf(t, spec{ranks: 2, nodes: nodes, args: "-ll:gpu_ids 0"})
			whileCapturing(t, gpus, func(gpu.Stream) {
				j.copiesBy(path, j.onGPU(1, dedicatedBytes), j.onGPU(0, dedicatedBytes))
				j.closeGPUJob(gpus)
			})
		})
	}
	t.Run("gpudirect", func(t *testing.T) {
		j, f := gpuDirectJob(t, "-ll:gpu_ids 0", nil)
		whileCapturing(t, f.gpus, func(gpu.Stream) { j.relay("gpudirect") })
	})
}

func TestACapturingStreamIsRefused(t *testing.T) {
	for _, loading := range []string{"LAZY", "EAGER"} {
		t.Run(loading, func(t *testing.T) {
			t.Setenv("CUDA_MODULE_LOADING", loading)
			j, gpus := gpuJob(t, 1, "")
			rt, memory := j.ranks[0], memoryOf(j.ranks[0], true)
			var stream gpu.Stream
			whileCapturing(t, gpus, func(capturing gpu.Stream) {
				stream = capturing
				wantError(t, rt.Wait(bg, rt.RecordStream(bg, memory, stream)), ErrInvalid, "capturing a CUDA graph", "after the capture")
				wantError(t, rt.HoldStream(bg, memory, stream), ErrInvalid, "capturing a CUDA graph", "after the capture")
			})
			check(t, rt.HoldStream(bg, memory, stream))
			check(t, rt.Wait(bg, rt.RecordStream(bg, memory, stream)))
			j.closeGPUJob(gpus)
		})
	}
}

// taskApp is the application's side of the GPU that paintOrCapture runs on.
var taskApp *gputest.App

var paintOrCapture = Register("paintOrCapture", func(ctx context.Context, target uint64) (struct{}, error) {
	stream, _ := TaskStream(ctx)
	if target == 0 {
		taskApp.BeginCapture(uintptr(stream))
	} else {
		taskApp.Memset(uintptr(stream), target, 7, 1)
	}
	return struct{}{}, nil
})

func TestATaskThatLeavesItsStreamCapturingFailsAlone(t *testing.T) {
	j, gpus := gpuJob(t, 1, "")
	rt, region := j.ranks[0], j.onGPU(0, 1)
	taskApp = gpus[0].App(0)
	spawn := func(target gpu.Pointer) error {
		return rt.Wait(bg, paintOrCapture.Spawn(bg, rt, 0, uint64(target), OnGPU(region.Memory())).Event())
	}
	wantError(t, spawn(0), ErrInvalid, "end the capture in the task")
	check(t, spawn(j.pointerTo(region)))
	j.want(region, []byte{7})
	j.closeGPUJob(gpus)
}
