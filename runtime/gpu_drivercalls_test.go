package runtime

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestLargeStridedCopyTakesAHandfulOfCallsPerChunk(t *testing.T) {
	// Rows and planes both straddle chunks. There are 65,792 rows, and a little over 64 MiB.
	shape, padded := []int{257, 256, 129}, []int{257, 258, 130}
	const chunks = 257 * 256 * 129 * 8 / chunkBytes
	for path, c := range map[string]struct{ nodes, most int }{"staged": {2, 6 * chunks}, "ipc": {1, 1}} {
		j, gpus := gpuJobOf(t, spec{ranks: 2, nodes: c.nodes})
		src := must(regionAt[float64](j, location{0, onDevice}, padded...).Sub([]int{0, 0, 0}, shape))
		dst := must(regionAt[float64](j, location{1, onDevice}, padded...).Sub([]int{0, 2, 1}, padded))
		check(t, j.ranks[0].Wait(bg, j.ranks[0].Copy(bg, dst, src)))
		from, to := gpus[0].Counts(), gpus[1].Counts()
		t.Logf("%s: %d chunks took %d copies at the source and %d at the destination", path, chunks, from.Copies, to.Copies)
		if max(from.Copies, to.Copies) > c.most || to.Copies2D+to.Copies3D == 0 || from.RefusedCopies+to.RefusedCopies > 0 {
			t.Errorf("%s: want at most %d copies at each end:\n%+v\n%+v", path, c.most, from, to)
		}
	}
}

func TestManySmallCopiesShareOneEvent(t *testing.T) {
	const copies, size = 100, 1000
	j, gpus := gpuJob(t, 1, "")
	rt, src, dst := j.ranks[0], j.store(j.onGPU(0, copies*size), testenv.Noise(1, copies*size)), j.onGPU(0, copies*size)
	// The other copies are submitted while the GPU's goroutine is blocked in the driver with the first.
	records, release := gpus[0].Counts().EventRecords, gpus[0].HangCall("cuMemcpyDtoDAsync_v2")
	var events []Event
	for at := 0; at < copies*size; at += size {
		events = append(events, rt.Copy(bg, span(dst, at, at+size), span(src, at, at+size)))
	}
	release()
	check(t, rt.Wait(bg, events...))
	records = gpus[0].Counts().EventRecords - records
	if records > 2 {
		t.Errorf("%d copies took %d events", copies, records)
	}
	j.want(dst, testenv.Noise(1, copies*size))
}

func TestSmallRegionsShareAllocationsAndImports(t *testing.T) {
	const regions, size = 200, 7200
	j, gpus := gpuJobOf(t, spec{ranks: 2})
	for range regions {
		check(t, j.ranks[0].Wait(bg, j.ranks[0].Copy(bg, j.onGPU(1, size), j.onGPU(0, size))))
	}
	if made, opened := gpus[0].Counts().DriverAllocations, gpus[1].Counts().Imports; made != 1 || opened != 1 {
		t.Errorf("%d regions took %d allocations and %d imports", regions, made, opened)
	}
}

func fillsByMemsets[T any](t *testing.T, value T, lo []int, mostCalls int) {
	t.Helper()
	j, gpus := gpuJob(t, 1, "")
	rt, shape := j.ranks[0], []int{16, 64, 128}
	m := newModel(j, location{0, onDevice}, scrambled[T](1), shape...)
	part, before := m.sub(lo, shape), len(gpus[0].Record())
	check(t, rt.Wait(bg, Fill(bg, rt, part.Region, value)))
	work := gpus[0].Record()[before:]
	if len(work) > mostCalls || work[0].Kind != gputest.Memset || slices.ContainsFunc(work, func(w gputest.Work) bool { return w.Kind == gputest.HtoD }) {
		t.Errorf("a fill with %v from %v on took %d calls, want at most %d and no upload: %+v", value, lo, len(work), mostCalls, work)
	}
	part.fill(value)
	m.verify(j)
}

func TestFillsUseMemsets(t *testing.T) {
	fillsByMemsets(t, byte(7), []int{0, 0, 0}, 1)
	fillsByMemsets(t, uint16(0x0102), []int{0, 1, 0}, 1)
	fillsByMemsets(t, float32(1.5), []int{0, 0, 1}, 1)
	fillsByMemsets(t, float64(0), []int{0, 0, 1}, 1)
	// These fills take one memset for each word of the value, and then copies that each double the filled part.
	fillsByMemsets(t, float64(0.1), []int{0, 0, 0}, 2+1)
	fillsByMemsets(t, [3]float64{1, 2, 3}, []int{1, 1, 1}, 6+6+4)
}
