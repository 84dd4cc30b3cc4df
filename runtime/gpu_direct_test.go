package runtime

import (
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/watchdog"
)

func gpuFabricJob(t *testing.T, args string, adjust func(int, *environment)) (*job, *fabric) {
	t.Helper()
	f := newFabric()
	j, gpus := gpuJobOf(t, spec{ranks: 2, nodes: 2, args: args, simBytes: 1 << 20, adjust: func(rank int, env *environment) {
		if f.join(rank, env); adjust != nil {
			adjust(rank, env)
		}
	}})
	f.with(func() { f.gpus = gpus })
	return j, f
}

// relay moves bytes from the host of rank 0 through a GPU of each rank to the host of rank 1.
func (j *job) relay(path string) {
	j.t.Helper()
	const size = 1<<20 + 3
	far, near, end := j.onGPU(1, size), j.onGPU(0, size), j.zeros(1, size)
	j.copyBy(path, 0, far, j.filled(0, 1, size))
	j.copyBy(path, 0, near, far)
	j.copyBy(path, 1, end, near)
	j.want(end, noise(1, size))
	check(j.t, j.ranks[0].Free(near))
	check(j.t, j.ranks[1].Free(far))
}

func TestGPUMemoryIsHandedToTheNetwork(t *testing.T) {
	j, f := gpuFabricJob(t, "", nil)
	j.relay("gpudirect")
	if peak, left := j.ranks[1].Stats().Pool.Peak, f.ranksWithMemory(); peak > 1 || len(left) != 2 {
		t.Errorf("%d buffers were in use at once, and ranks %v have memory registered beside their hosts'", peak, left)
	}
}

func TestGPUMemoryIsStagedOnRequest(t *testing.T) {
	j, f := gpuFabricJob(t, "-gex:bindcuda 0", nil)
	if j.relay("staged-ucx"); f.registrations+f.gpuBytes != 0 {
		t.Errorf("%d registrations, and %d B of a GPU's went directly", f.registrations, f.gpuBytes)
	}
}

func TestGPUMemoryIsStagedUnlessBothEndsAgree(t *testing.T) {
	for reason, c := range map[string]struct {
		spoils bool
		adjust func(int, *environment)
	}{
		"a trial copy by the network delivered wrong bytes": {spoils: true},
		"rank 1: it runs with -gex:bindcuda 0": {adjust: func(rank int, env *environment) {
			env.args = []string{"", "-gex:bindcuda 0"}[rank]
		}},
	} {
		const size = 1 << 20
		j, f := gpuFabricJob(t, "", c.adjust)
		f.with(func() { f.spoils = c.spoils })
		src := j.store(j.onGPU(0, size), noise(1, size))
		for range 2 {
			dst := j.onGPU(1, size)
			j.copyBy("staged-ucx", 0, dst, src)
			j.want(dst, noise(1, size))
		}
		if f.offers[1] != 1 {
			t.Errorf("a refusal that cannot pass was met %d times", f.offers[1])
		}
		j.endsWithOneNotice("staged through the host", reason)
	}
}

func TestTrialThatLackedMemoryIsRepeated(t *testing.T) {
	t.Parallel()
	const size = 1 << 20
	j, f := gpuFabricJob(t, "", nil)
	f.with(func() { f.lockable[1] = 0 })
	rt, dst, src := j.ranks[0], j.onGPU(1, size), j.filled(0, 1, size)
	j.copyBy("staged-ucx", 0, dst, src)
	f.with(func() { delete(f.lockable, 1) })
	eventually(t, "a direct copy", func() bool {
		var took dma.Path
		check(t, rt.Wait(bg, rt.Copy(bg, dst, src, RecordPath(&took))))
		return took.String() == "gpudirect"
	})
	j.want(dst, noise(1, size))
	j.endsWithOneNotice("staged through the host", "cannot be locked")
}

func TestLinkThatFailsUnderGPUDirectAdvisesStaging(t *testing.T) {
	t.Parallel()
	for onGPU, rerun := range map[bool]string{true: "-gex:bindcuda 0", false: ""} {
		j, f := gpuFabricJob(t, "-wd:action error", nil)
		j.relay("gpudirect")
		rt := j.ranks[0]
		f.hold(true)
		e := rt.Copy(bg, must(Alloc[byte](j.ranks[1], memoryOf(j.ranks[1], onGPU), 1<<20)), j.zeros(0, 1<<20))
		eventually(t, "a put", func() (some bool) {
			f.with(func() { some = len(f.travelling) > 0 })
			return some
		})
		j.data[0].Sever(1)
		if report := verdictOf(t, rt.Wait(bg, e), watchdog.LinkFailed); report.Rerun != rerun {
			t.Errorf("the report advises %q, want %q:\n%v", report.Rerun, rerun, report)
		}
		j.abandon()
	}
}
