package runtime

import (
	"testing"

	"github.com/sluice/sluice/dma"
)

// fillsExactly fills several parts of a region of about the given size, and checks the whole region.
func fillsExactly[T any](t *testing.T, j *job, rt *Runtime, at location, bytes int) {
	t.Helper()
	value := scrambled[T](7)
	rows := bytes/5/len(bytesOf(make([]T, 1))) + 3
	m := newModel(j, at, scrambled[T](1), rows, 5)
	for n, part := range []model[T]{
		m.rows(1, rows-2), m.sub([]int{1, 1}, []int{rows, 3}), m.sub([]int{0, 3}, []int{3, 5}).transposed(1, 0), m.rows(2, 0),
	} {
		check(t, rt.Wait(bg, Fill(bg, rt, part.Region, value(n))))
		part.fill(value(n))
	}
	m.verify(j)
}

func TestFillOnEveryPath(t *testing.T) {
	onEachPlacement(t, "", func(t *testing.T, j *job, rt *Runtime, p placement) {
		if p.src.storage != p.dst.storage || !p.local() {
			return
		}
		fillsExactly[byte](t, j, rt, p.dst, 100)
		fillsExactly[[3]byte](t, j, rt, p.dst, 20_000)
		// These fills span several chunks, and the chunks end inside an element.
		fillsExactly[[3]uint64](t, j, rt, p.dst, 700_000)
		fillsExactly[[2047]byte](t, j, rt, p.dst, 700_000)
		fillsExactly[[2048]byte](t, j, rt, p.dst, 100)

		want := map[bool]string{false: "memcpy", true: "gpu"}[p.usesGPU()]
		var path dma.Path
		check(t, rt.Wait(bg, Fill(bg, rt, regionAt[int](j, p.dst, 9), 1, RecordPath(&path))))
		if path.String() != want {
			t.Errorf("took %v, want %s", path, want)
		}
	})
}

func TestFillSendsOnlyItsValue(t *testing.T) {
	j := newJob(t, spec{ranks: 2, nodes: 2})
	rt, pages := j.ranks[0], newModel(j, location{1, allocated}, scrambled[[1 << 16]byte](1), 20)
	var page [1 << 16]byte
	for i := range page {
		page[i] = 0xa5
	}
	check(t, rt.Wait(bg, Fill(bg, rt, pages.Region, page)))
	pages.fill(page)
	pages.verify(j)
	if sent := rt.core.Ledger.View(1).Sent; sent > 1000 {
		t.Errorf("a fill with one byte repeated sent %d B", sent)
	}
}

func TestFillDoesNotKeepItsValue(t *testing.T) {
	j := newJob(t, spec{ranks: 1})
	rt, gate := j.ranks[0], j.ranks[0].NewUserEvent("")
	m := newModel(j, location{0, allocated}, scrambled[int32](1), 50)
	var filled []Event
	for i := range 50 {
		filled = append(filled, Fill(bg, rt, m.rows(i, 1).Region, int32(i), After(gate.Event())))
	}
	m.verify(j)
	check(t, rt.Wait(bg, append(filled, rt.Trigger(bg, gate))...))
	for i := range m.cells {
		m.cells[i] = int32(i)
	}
	m.verify(j)
}
