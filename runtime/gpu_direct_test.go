package runtime

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// relay copies bytes from rank 0's host memory through a GPU of each rank to rank 1's host memory, and checks each
// path.
func (j *job) relay(path string) {
	j.t.Helper()
	const size = 1<<20 + 3
	far, near, end := j.onGPU(1, size), j.onGPU(0, size), j.zeros(1, size)
	j.copyBy(path, 0, far, j.filled(0, 1, size))
	j.copyBy(path, 0, near, far)
	j.copyBy(path, 1, end, near)
	j.want(end, testenv.Noise(1, size))
	check(j.t, j.ranks[0].Free(near))
	check(j.t, j.ranks[1].Free(far))
}

func TestGPUDirectCopiesWithoutStaging(t *testing.T) {
	j, f := gpuDirectJob(t, "", nil)
	j.relay("gpudirect")
	if peak, left := j.ranks[1].Stats().Pool.Peak, f.ranksWithMemory(); peak > 1 || len(left) != 2 {
		t.Errorf("%d buffers were in use at once, and ranks %v have memory registered beside their hosts'", peak, left)
	}
}

func TestGPUMemoryIsStagedOnRequest(t *testing.T) {
	j, f := gpuDirectJob(t, "-gex:bindcuda 0", nil)
	j.relay("staged-ucx")
	if f.registrations+f.gpuBytes != 0 {
		t.Errorf("%d registrations, and %d B of a GPU's went directly", f.registrations, f.gpuBytes)
	}
}

func TestGPUMemoryIsStagedUnlessBothEndsAgree(t *testing.T) {
	for reason, c := range map[string]struct {
		corrupts bool
		adjust   func(int, *environment)
	}{
		"a test copy by the network delivered wrong bytes": {corrupts: true},
		"rank 1: it runs with -gex:bindcuda 0": {adjust: func(rank int, env *environment) {
			env.args = []string{"", "-gex:bindcuda 0"}[rank]
		}},
	} {
		const size = 1 << 20
		j, f := gpuDirectJob(t, "", c.adjust)
		f.with(func() { f.corrupts = c.corrupts })
		src := j.store(j.onGPU(0, size), testenv.Noise(1, size))
		for range 2 {
			dst := j.onGPU(1, size)
			j.copyBy("staged-ucx", 0, dst, src)
			j.want(dst, testenv.Noise(1, size))
		}
		if f.offers[1] != 1 {
			t.Errorf("a refusal that cannot pass was met %d times", f.offers[1])
		}
		j.closeCleanly("staged through the host", reason)
	}
}

func TestGPUDirectSelfTestThatLackedMemoryIsRepeated(t *testing.T) {
	t.Parallel()
	const size = 1 << 20
	j, f := gpuDirectJob(t, "", nil)
	f.with(func() { f.lockable[1] = 0 })
	dst, src := j.onGPU(1, size), j.filled(0, 1, size)
	j.copyBy("staged-ucx", 0, dst, src)
	f.with(func() { delete(f.lockable, 1) })
	eventually(t, "a direct copy", func() bool { return j.pathOf(0, dst, src) == "gpudirect" })
	j.want(dst, testenv.Noise(1, size))
	j.closeCleanly("staged through the host", "cannot be locked")
}

func TestLinkThatFailsUnderGPUDirectAdvisesStaging(t *testing.T) {
	t.Parallel()
	for onGPU, rerun := range map[bool]string{true: "-gex:bindcuda 0", false: ""} {
		j, f := gpuDirectJob(t, "-wd:action error", nil)
		j.relay("gpudirect")
		rt := j.ranks[0]
		f.hold(true)
		e := rt.Copy(bg, must(Alloc[byte](j.ranks[1], memoryOf(j.ranks[1], onGPU), 1<<20)), j.zeros(0, 1<<20))
		eventually(t, "a put", func() (some bool) {
			f.with(func() { some = len(f.inFlight) > 0 })
			return some
		})
		j.data[0].Sever(1)
		if report := verdictOf(t, rt.Wait(bg, e), watchdog.LinkFailed); report.Rerun != rerun {
			t.Errorf("the report advises %q, want %q:\n%v", report.Rerun, rerun, report)
		}
		j.abandon()
	}
}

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
			j, f := gpuDirectJob(t, "-ll:gpu_ids 0,1", nil)
			control, rt := f.gpus[1], j.ranks[1]
			control.OrderRDMAWrites(c.ordering, c.canFlush)
			app, memory := control.App(c.reader), must(rt.GPUMemories())[c.reader]
			src, input, output := j.filled(0, 1, size), j.onGPU(1, size), must(Alloc[byte](rt, memory, size))
			// The first copy includes the GPUDirect self-test, whose work on the GPU would make later writes visible
			// without a flush.
			j.copyBy("gpudirect", 0, input, j.zeros(0, size))
			stream, before := app.NewStream(), control.Counts().RDMAFlushes

			// If HoldStream cannot hold the stream it waits for the copy itself, so another goroutine must release the
			// puts.
			canHold := c.canFlush || c.ordering == gputest.OrderedForAll
			f.hold(true)
			copied := rt.Copy(bg, input, src)
			if !canHold {
				go func() {
					pending(rt, copied, 20*time.Millisecond) // On a slow machine this can hide a bug, but cannot fail the test.
					f.hold(false)
				}()
			}
			check(t, rt.HoldStream(bg, memory, gpu.Stream(stream), copied))
			app.CopyAsync(stream, uint64(j.pointerTo(output)), uint64(j.pointerTo(input)), size)
			f.hold(false)
			check(t, rt.Wait(bg, copied, rt.RecordStream(bg, memory, gpu.Stream(stream))))

			j.want(output, testenv.Noise(1, size))
			if flushes := control.Counts().RDMAFlushes - before; flushes != c.flushes {
				t.Errorf("%d flushes, want %d", flushes, c.flushes)
			}
			j.closeGPUJob(f.gpus)
		})
	}
}

func TestACopyWhoseFlushFailsIsNotComplete(t *testing.T) {
	j, f := gpuDirectJob(t, "", nil)
	rt, dst, src := j.ranks[0], j.onGPU(1, 1<<20), j.zeros(0, 1<<20)
	f.gpus[1].FailCall("cuFlushGPUDirectRDMAWrites", 999, 0)
	wantError(t, rt.Wait(bg, rt.Copy(bg, dst, src)), ErrGPU, "cuFlushGPUDirectRDMAWrites")
	j.copyBy("gpudirect", 0, dst, src)
}

// Two ranks of a host are linked by RDMA if they cannot connect by shared memory, as in separate containers.
func TestACopyWhoseIPCOfferIsRefusedTakesTheNextBestPath(t *testing.T) {
	for path, corrupts := range map[string]bool{"gpudirect": false, "staged-ucx": true} {
		t.Run(path, func(t *testing.T) {
			f := newFakeRDMA()
			j, gpus := gpuJobOf(t, spec{ranks: 2, nodes: 1, simBytes: 1 << 20, adjust: f.join})
			f.with(func() { f.gpus, f.corrupts = gpus, corrupts })
			gpus[1].RefuseIPC()
			dst, src := j.onGPU(1, dedicatedBytes), j.store(j.onGPU(0, dedicatedBytes), testenv.Noise(1, dedicatedBytes))
			j.copyBy(path, 0, dst, src)
			j.want(dst, testenv.Noise(1, dedicatedBytes))
			if opens := gpus[1].Counts().IPCOpens; opens != 1 {
				t.Errorf("%d attempts to open the source, want 1", opens)
			}
			check(t, j.ranks[0].Free(src))
			check(t, j.ranks[1].Free(dst))
			check(t, errors.Join(j.close()...))
			for rank, control := range gpus {
				if c := control.Counts(); c.Live != (gputest.Live{}) || c.Refusals > 0 {
					t.Errorf("rank %d left %+v, and broke %d rules: %s", rank, c.Live, c.Refusals, c.LastRefusal)
				}
			}
		})
	}
}
