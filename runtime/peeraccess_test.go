package runtime

import (
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/gputest"
)

func TestDeniedPeerAccessFallsBackWithOneNotice(t *testing.T) {
	j, gpus := gpuJob(t, 1, "")
	gpus[0].DenyPeerAccess()
	dst := must(Alloc[byte](j.ranks[0], must(j.ranks[0].GPUMemories())[1], 5000))
	j.copiesBy("gpu", dst, j.onGPU(0, 5000))
	j.closesWith(gpus, "pass through the host", "no peer access")
}

// afterRefusedPeerAccess returns a job of one rank whose second GPU had no memory to map its first,
// and a region on each.
func afterRefusedPeerAccess(t *testing.T) (j *job, gpus []*gputest.Control, second, first dma.Region) {
	const outOfMemory = 2
	j, gpus = gpuJob(t, 1, "")
	first = j.onGPU(0, 5000)
	gpus[0].FailCall("cuCtxEnablePeerAccess", outOfMemory, 0)
	return j, gpus, must(Alloc[byte](j.ranks[0], must(j.ranks[0].GPUMemories())[1], 5000)), first
}

func TestARefusalOfPeerAccessEndsWithItsCause(t *testing.T) {
	j, gpus, second, first := afterRefusedPeerAccess(t)
	j.copiesBy("gpu-peer", first, second)

	// Copies do not wait for an attempt, nor make another beside it.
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
	j.closesWith(gpus, "pass through the host", "CUDA_ERROR_OUT_OF_MEMORY")
}
