package runtime

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/gputest"
)

const (
	byIPC  = "gpu-ipc"
	staged = "staged-shm"
	// cudaOutOfMemory is CUDA_ERROR_OUT_OF_MEMORY.
	cudaOutOfMemory = 2
)

// pathsOf copies the start of src some times, one after the other, and returns their paths.
func (j *job) pathsOf(times int, dst, src dma.Region) (paths []string) {
	j.t.Helper()
	rt := j.ranks[0]
	for range times {
		var path dma.Path
		check(j.t, rt.Wait(bg, rt.Copy(bg, span(dst, 0, 8), span(src, 0, 8), RecordPath(&path))))
		paths = append(paths, path.String())
	}
	return paths
}

func TestIPCReturnsAfterAPassingLackOfMemory(t *testing.T) {
	t.Run("at the destination", func(t *testing.T) {
		j, gpus := gpuJobOf(t, spec{ranks: 2})
		dst, src := j.onGPU(1, aloneBytes), j.onGPU(0, aloneBytes)
		gpus[1].FailCall("cuIpcOpenMemHandle_v2", cudaOutOfMemory, 0)
		if paths := j.pathsOf(2, dst, src); !slices.Equal(paths, []string{staged, byIPC}) {
			t.Errorf("the copies took %v", paths)
		}
		j.copiesBy(byIPC, dst, src)
		j.closesWith(gpus, "CUDA IPC was refused", "cuIpcOpenMemHandle: CUDA_ERROR_OUT_OF_MEMORY")
	})
	t.Run("at the source", func(t *testing.T) {
		j, gpus := gpuJobOf(t, spec{ranks: 2})
		gpus[0].FailCall("cuIpcGetMemHandle", cudaOutOfMemory, 0)
		dst, src := j.onGPU(1, aloneBytes), j.onGPU(0, aloneBytes)
		eventually(t, "a copy by IPC", func() bool { return j.pathsOf(1, dst, src)[0] == byIPC })
		j.copiesBy(byIPC, dst, src)
		if exports := gpus[0].Counts().IPCExports; exports != 1 {
			t.Errorf("the allocation was exported %d times after the failure", exports)
		}
		j.closesWith(gpus, "CUDA IPC was refused", "cuIpcGetMemHandle: CUDA_ERROR_OUT_OF_MEMORY")
	})
}

func TestOneAllocationThatCannotBeOpenedStagesNoOther(t *testing.T) {
	j, gpus := gpuJobOf(t, spec{ranks: 2})
	dst, bad := j.onGPU(1, aloneBytes), j.onGPU(0, aloneBytes)
	gpus[1].RefuseToOpen(uint64(j.pointerTo(bad)))
	for range 3 {
		if paths := j.pathsOf(20, dst, bad); slices.Contains(paths, byIPC) {
			t.Errorf("the copies took %v", paths)
		}
		j.copiesBy(byIPC, dst, j.onGPU(0, aloneBytes))
	}
	j.closesWith(gpus, "CUDA IPC was refused", "CUDA_ERROR_MAP_FAILED")
}

func TestOneGPUThatCannotBeReachedStagesNoOther(t *testing.T) {
	j, gpus := gpuJobOf(t, spec{ranks: 2, args: "-ll:gpu_ids 0,1"}, []int{0, 1}, []int{1, 2})
	dst, memories := j.onGPU(1, aloneBytes), must(j.ranks[0].GPUMemories())
	for range 4 {
		j.copiesBy(staged, dst, must(Alloc[byte](j.ranks[0], memories[0], aloneBytes)))
		j.copiesBy(byIPC, dst, must(Alloc[byte](j.ranks[0], memories[1], aloneBytes)))
	}
	j.closesWith(gpus, "CUDA IPC was refused", "CUDA_ERROR_INVALID_VALUE")
}

func TestALastingRefusalOfIPCCostsFewAttempts(t *testing.T) {
	const copies, mostAttempts = 100, 10
	for name, c := range map[string]struct {
		refuser, allocations int
		attempts             func(gputest.Counts) int
	}{
		"to export":                {0, 1, func(c gputest.Counts) int { return c.IPCExports }},
		"to open one allocation":   {1, 1, func(c gputest.Counts) int { return c.IPCOpens }},
		"to open a new one a copy": {1, copies, func(c gputest.Counts) int { return c.IPCOpens }},
	} {
		t.Run(name, func(t *testing.T) {
			j, gpus := gpuJobOf(t, spec{ranks: 2})
			gpus[c.refuser].RefuseIPC()
			dst := j.onGPU(1, aloneBytes)
			var src dma.Region
			for range c.allocations {
				src = j.onGPU(0, aloneBytes)
				j.pathsOf(copies/c.allocations, dst, src)
			}
			if attempts := c.attempts(gpus[c.refuser].Counts()); attempts > mostAttempts {
				t.Errorf("%d copies made %d attempts", copies, attempts)
			}
			gpus[c.refuser].AllowIPC()
			eventually(t, "a copy by IPC", func() bool { return j.pathsOf(1, dst, src)[0] == byIPC })
			j.copiesBy(byIPC, dst, j.onGPU(0, aloneBytes))
			j.closesWith(gpus, "CUDA IPC was refused")
		})
	}
}

func TestAnOpenAllocationIsUsedWhileNewOnesAreRefused(t *testing.T) {
	j, gpus := gpuJobOf(t, spec{ranks: 2})
	dst, open := j.onGPU(1, aloneBytes), j.onGPU(0, aloneBytes)
	j.copiesBy(byIPC, dst, open)
	gpus[1].RefuseIPC()
	for range 30 {
		paths := append(j.pathsOf(1, dst, j.onGPU(0, aloneBytes)), j.pathsOf(1, dst, open)...)
		if !slices.Equal(paths, []string{staged, byIPC}) {
			t.Fatalf("the copies took %v", paths)
		}
	}
	if opens := gpus[1].Counts().IPCOpens; opens > 10 {
		t.Errorf("%d attempts to open", opens)
	}
	j.closesWith(gpus, "CUDA IPC was refused")
}
