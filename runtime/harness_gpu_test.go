package runtime

import (
	"errors"
	"strings"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/testing/gputest"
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

// aloneBytes is enough for a region to have one of the driver's allocations to itself.
const aloneBytes = 1 << 20

func (j *job) onGPU(rank, n int) dma.Region {
	return must(Alloc[byte](j.ranks[rank], memoryOf(j.ranks[rank], true), n))
}

func (j *job) pointerTo(r dma.Region) gpu.Pointer {
	j.t.Helper()
	first, _, err := j.ranks[r.Memory().Rank()].GPUPointer(r)
	check(j.t, err)
	return first
}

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
