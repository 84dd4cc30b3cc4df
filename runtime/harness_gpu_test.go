package runtime

import (
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// gpuJob starts a job in which each rank has its own host and its own stand-in driver, so that a test can pause or
// break one end of a copy.
func gpuJob(t *testing.T, ranks int, args string) (*job, []*gputest.Control) {
	t.Helper()
	return gpuJobOf(t, spec{ranks: ranks, nodes: ranks, args: args})
}

// gpuJobOf starts any job, and gives each rank its own stand-in driver, as a separate process would have. visible
// optionally lists the GPUs that each rank sees.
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
		env.cuda = libraries[rank]
		if adjust != nil {
			adjust(rank, env)
		}
	}
	return newJob(t, s), controls
}

// dedicatedBytes is large enough for a region to get a driver allocation of its own.
const dedicatedBytes = 1 << 20

func (j *job) onGPU(rank, n int) dma.Region {
	return must(Alloc[byte](j.ranks[rank], memoryOf(j.ranks[rank], true), n))
}

func (j *job) pointerTo(r dma.Region) gpu.Pointer {
	j.t.Helper()
	first, _, err := j.ranks[r.Memory().Rank()].GPUPointer(r)
	check(j.t, err)
	return first
}

// copiesBy has the last rank copy src to dst in several concurrent parts, and checks their paths and the bytes.
func (j *job) copiesBy(want string, dst, src dma.Region) {
	j.t.Helper()
	const parts = 4
	rt, n := j.ranks[len(j.ranks)-1], int(src.Bytes())
	j.store(dst, make([]byte, n))
	j.store(src, testenv.Noise(1, n))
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
	j.want(dst, testenv.Noise(1, n))
}

// pathsOf has rank 0 copy the first bytes of src several times in turn, and returns the path of each copy.
func (j *job) pathsOf(times int, dst, src dma.Region) (paths []string) {
	j.t.Helper()
	for range times {
		paths = append(paths, j.pathOf(0, span(dst, 0, 8), span(src, 0, 8)))
	}
	return paths
}

// closeGPUJob calls closeCleanly, and checks that each rank released all its driver resources and broke no rule of
// CUDA.
func (j *job) closeGPUJob(gpus []*gputest.Control, notice ...string) {
	j.t.Helper()
	j.closeCleanly(notice...)
	for rank, control := range gpus {
		if c := control.Counts(); c.Live != (gputest.Live{}) || c.Refusals > 0 {
			j.t.Errorf("rank %d left %+v, and broke %d rules: %s", rank, c.Live, c.Refusals, c.LastRefusal)
		}
	}
}
