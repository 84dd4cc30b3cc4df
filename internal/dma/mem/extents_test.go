package mem

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestFreeListAgreesWithABitmap(t *testing.T) {
	const size = 64
	rapid.Check(t, func(t *rapid.T) {
		f, inUse := newFreeList(), newExtentSet()
		f.give(extent{0, size})
		var (
			used  [size + 1]bool
			taken []extent
		)
		used[size] = true
		set := func(e extent, to bool) { copy(used[e.at:], slices.Repeat([]bool{to}, int(e.bytes))) }
		t.Repeat(map[string]func(*rapid.T){
			"take": func(t *rapid.T) {
				bytes := rapid.Int64Range(1, 20).Draw(t, "bytes")
				var best extent
				for at := int64(0); at < size; at++ {
					run := int64(slices.Index(used[at:], true))
					if run >= bytes && (best.bytes == 0 || run < best.bytes) {
						best = extent{at, run}
					}
					at += run
				}
				e, found := f.take(bytes)
				if found != (best.bytes > 0) || found && e != (extent{best.at, bytes}) {
					t.Fatalf("took %v, but the best fit is %v", e, best)
				}
				if found {
					set(e, true)
					inUse.add(e)
					taken = append(taken, e)
				}
			},
			"give": func(t *rapid.T) {
				if len(taken) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(taken)-1).Draw(t, "which")
				f.give(taken[i])
				inUse.remove(taken[i])
				set(taken[i], false)
				taken = slices.Delete(taken, i, i+1)
			},
			"overlap": func(t *rapid.T) {
				e := extent{at: rapid.Int64Range(0, size).Draw(t, "at")}
				e.bytes = rapid.Int64Range(0, size-e.at).Draw(t, "bytes")
				if got := inUse.overlaps(e); got != slices.Contains(used[e.at:e.end()], true) {
					t.Fatalf("overlaps(%v) is %v", e, got)
				}
			},
		})
	})
}
