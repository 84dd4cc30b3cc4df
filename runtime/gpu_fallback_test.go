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
				j.copiesBy("staged-shm", j.onGPU(1, dedicatedBytes), j.onGPU(0, dedicatedBytes))
			}
			j.closeGPUJob(gpus, "CUDA IPC was refused", c.reason)
		})
	}
}

func TestIPCResumesAfterATemporaryLackOfMemory(t *testing.T) {
	t.Run("at the destination", func(t *testing.T) {
		j, gpus := gpuJobOf(t, spec{ranks: 2})
		dst, src := j.onGPU(1, dedicatedBytes), j.onGPU(0, dedicatedBytes)
		gpus[1].FailCall("cuIpcOpenMemHandle_v2", cudaOutOfMemory, 0)
		if paths := j.pathsOf(2, dst, src); !slices.Equal(paths, []string{staged, byIPC}) {
			t.Errorf("the copies took %v", paths)
		}
		j.copiesBy(byIPC, dst, src)
		j.closeGPUJob(gpus, "CUDA IPC was refused", "cuIpcOpenMemHandle: CUDA_ERROR_OUT_OF_MEMORY")
	})
	t.Run("at the source", func(t *testing.T) {
		j, gpus := gpuJobOf(t, spec{ranks: 2})
		gpus[0].FailCall("cuIpcGetMemHandle", cudaOutOfMemory, 0)
		dst, src := j.onGPU(1, dedicatedBytes), j.onGPU(0, dedicatedBytes)
		eventually(t, "a copy by IPC", func() bool { return j.pathsOf(1, dst, src)[0] == byIPC })
		j.copiesBy(byIPC, dst, src)
		if exports := gpus[0].Counts().IPCExports; exports != 1 {
			t.Errorf("the allocation was exported %d times after the failure", exports)
		}
		j.closeGPUJob(gpus, "CUDA IPC was refused", "cuIpcGetMemHandle: CUDA_ERROR_OUT_OF_MEMORY")
	})
}

func TestOneAllocationThatCannotBeOpenedStagesNoOther(t *testing.T) {
	j, gpus := gpuJobOf(t, spec{ranks: 2})
	dst, bad := j.onGPU(1, dedicatedBytes), j.onGPU(0, dedicatedBytes)
	gpus[1].RefuseToOpen(uint64(j.pointerTo(bad)))
	for range 3 {
		if paths := j.pathsOf(20, dst, bad); slices.Contains(paths, byIPC) {
			t.Errorf("the copies took %v", paths)
		}
		j.copiesBy(byIPC, dst, j.onGPU(0, dedicatedBytes))
	}
	j.closeGPUJob(gpus, "CUDA IPC was refused", "CUDA_ERROR_MAP_FAILED")
}

func TestOneGPUThatCannotBeReachedStagesNoOther(t *testing.T) {
	j, gpus := gpuJobOf(t, spec{ranks: 2, args: "-ll:gpu_ids 0,1"}, []int{0, 1}, []int{1, 2})
	dst, memories := j.onGPU(1, dedicatedBytes), must(j.ranks[0].GPUMemories())
	for range 4 {
		j.copiesBy(staged, dst, must(Alloc[byte](j.ranks[0], memories[0], dedicatedBytes)))
		j.copiesBy(byIPC, dst, must(Alloc[byte](j.ranks[0], memories[1], dedicatedBytes)))
	}
	j.closeGPUJob(gpus, "CUDA IPC was refused", "CUDA_ERROR_INVALID_VALUE")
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
			dst := j.onGPU(1, dedicatedBytes)
			var src dma.Region
			for range c.allocations {
				src = j.onGPU(0, dedicatedBytes)
				j.pathsOf(copies/c.allocations, dst, src)
			}
			if attempts := c.attempts(gpus[c.refuser].Counts()); attempts > mostAttempts {
				t.Errorf("%d copies made %d attempts", copies, attempts)
			}
			gpus[c.refuser].AllowIPC()
			eventually(t, "a copy by IPC", func() bool { return j.pathsOf(1, dst, src)[0] == byIPC })
			j.copiesBy(byIPC, dst, j.onGPU(0, dedicatedBytes))
			j.closeGPUJob(gpus, "CUDA IPC was refused")
		})
	}
}

func TestAnOpenAllocationIsUsedWhileNewOnesAreRefused(t *testing.T) {
	j, gpus := gpuJobOf(t, spec{ranks: 2})
	dst, open := j.onGPU(1, dedicatedBytes), j.onGPU(0, dedicatedBytes)
	j.copiesBy(byIPC, dst, open)
	gpus[1].RefuseIPC()
	for range 30 {
		paths := append(j.pathsOf(1, dst, j.onGPU(0, dedicatedBytes)), j.pathsOf(1, dst, open)...)
		if !slices.Equal(paths, []string{staged, byIPC}) {
			t.Fatalf("the copies took %v", paths)
		}
	}
	if opens := gpus[1].Counts().IPCOpens; opens > 10 {
		t.Errorf("%d attempts to open", opens)
	}
	j.closeGPUJob(gpus, "CUDA IPC was refused")
}

func TestDeniedPeerAccessFallsBackWithOneNotice(t *testing.T) {
	j, gpus := gpuJob(t, 1, "")
	gpus[0].DenyPeerAccess()
	dst := must(Alloc[byte](j.ranks[0], must(j.ranks[0].GPUMemories())[1], 5000))
	j.copiesBy("gpu", dst, j.onGPU(0, 5000))
	j.closeGPUJob(gpus, "pass through the host", "no peer access")
}

// afterRefusedPeerAccess returns a job of one rank, and a region on each of its two GPUs. The driver lacked the memory
// to give the second GPU access to the first.
func afterRefusedPeerAccess(t *testing.T) (j *job, gpus []*gputest.Control, second, first dma.Region) {
	j, gpus = gpuJob(t, 1, "")
	first = j.onGPU(0, 5000)
	gpus[0].FailCall("cuCtxEnablePeerAccess", cudaOutOfMemory, 0)
	return j, gpus, must(Alloc[byte](j.ranks[0], must(j.ranks[0].GPUMemories())[1], 5000)), first
}

func TestARefusalOfPeerAccessEndsWithItsCause(t *testing.T) {
	j, gpus, second, first := afterRefusedPeerAccess(t)
	j.copiesBy("gpu-peer", first, second)

	// While one attempt to enable peer access is under way, copies neither wait for it nor start another.
	release := gpus[0].HangCall("cuCtxEnablePeerAccess")
	j.copiesBy("gpu", second, first)
	eventually(t, "one attempt", func() bool { return gpus[0].Counts().Blocked == 1 })
	j.copiesBy("gpu", second, first)
	if attempts := gpus[0].Counts().Blocked; attempts != 1 {
		t.Errorf("%d attempts are under way", attempts)
	}
	release()

	eventually(t, "a direct copy", func() bool { return j.pathsOf(1, second, first)[0] == "gpu-peer" })
	j.copiesBy("gpu-peer", second, first)
	j.closeGPUJob(gpus, "pass through the host", "CUDA_ERROR_OUT_OF_MEMORY")
}
