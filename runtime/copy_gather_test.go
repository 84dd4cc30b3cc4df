package runtime

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func indexAt[T int32 | int64 | int](j *job, at location, entries []int) dma.Region {
	return newModel(j, at, func(n int) T { return T(entries[n]) }, len(entries)).Region
}

// gathered returns the blocks that are equivalent to a gather by an index.
func gathered(index []int) (blocks []dma.Block) {
	for i, row := range index {
		blocks = append(blocks, dma.Block{Dst: i, Src: row, Count: 1})
	}
	return blocks
}

func scattered(index []int) (blocks []dma.Block) {
	for i, row := range index {
		blocks = append(blocks, dma.Block{Dst: row, Src: i, Count: 1})
	}
	return blocks
}

func shuffledRows(seed uint64, n int) []int { return rand.New(rand.NewPCG(seed, 0)).Perm(n) }

func TestGatherAndScatterOnEveryPath(t *testing.T) {
	shareCores(t)
	// The index has more rows than may be in flight at once, and four consecutive rows that are copied as one run.
	index := append(shuffledRows(1, 600), 700, 701, 702, 703, 650)
	onEachPlacement(t, "", func(t *testing.T, j *job, rt *Runtime, p placement) {
		table := newModel(j, p.src, scrambled[[3]byte](1), 704, 4).sub([]int{0, 1}, []int{704, 4})
		picked := newModel(j, p.dst, scrambled[[3]byte](2), len(index), 3)
		spread := newModel(j, p.src, scrambled[[3]byte](3), 3, 710).transposed(1, 0)
		var path dma.Path
		first := rt.Gather(bg, picked.Region, table.Region, indexAt[int32](j, p.dst, index), RecordPath(&path))
		check(t, rt.Wait(bg, rt.Scatter(bg, spread.Region, picked.Region, indexAt[int64](j, p.src, index), After(first))))
		picked.assignBlocks(table, gathered(index))
		spread.assignBlocks(picked, scattered(index))
		picked.verify(j)
		spread.verify(j)

		var plain dma.Path
		check(t, rt.Wait(bg, rt.Copy(bg, picked.rows(0, 1).Region, table.rows(0, 1).Region, RecordPath(&plain))))
		if path != plain {
			t.Errorf("the gather took %v, and a copy %v", path, plain)
		}
	})
}

func TestIndexMayBeAViewAndIsReadOnlyOnceReady(t *testing.T) {
	type entry struct {
		Weight float32
		Row    int32
	}
	j := newJob(t, spec{ranks: 3, nodes: 3})
	for _, rt := range j.ranks {
		src, dst := newModel(j, location{0, allocated}, scrambled[int64](1), 9), newModel(j, location{1, allocated}, scrambled[int64](2), 4)
		entries, gate := regionAt[entry](j, location{2, allocated}, 6), rt.NewUserEvent("")
		done := rt.Gather(bg, dst.Region, src.Region, span(must(Field[entry](entries, "Row")), 1, 5), After(gate.Event()))
		j.store(entries, bytesOf([]entry{{1, -1}, {1, 8}, {1, 8}, {1, 0}, {1, 3}, {1, 99}}))
		check(t, rt.Wait(bg, rt.Trigger(bg, gate), done))
		dst.assignBlocks(src, gathered([]int{8, 8, 0, 3}))
		dst.verify(j)
	}
}

func TestBadIndexMovesNoByte(t *testing.T) {
	onEachPlacement(t, "", func(t *testing.T, j *job, rt *Runtime, p placement) {
		src, dst := newModel(j, p.src, scrambled[int64](1), 3), newModel(j, p.dst, scrambled[int64](2), 3)
		for bad, index := range map[int]dma.Region{
			3: indexAt[int](j, p.src, []int{2, 0, 3}), -1: indexAt[int32](j, p.dst, []int{2, 0, -1}), 1 << 32: indexAt[int64](j, p.src, []int{2, 0, 1 << 32}),
		} {
			phrase := fmt.Sprintf("entry 2 of the index is %d; keep every entry from 0 to 2", bad)
			wantError(t, rt.Wait(bg, rt.Gather(bg, dst.Region, src.Region, index)), ErrInvalid, phrase)
			wantError(t, rt.Wait(bg, rt.Scatter(bg, dst.Region, src.Region, index)), ErrInvalid, phrase)
		}
		ended := indexAt[int](j, p.src, []int{2, 1, 0})
		check(t, j.end(ended, p.src.storage))
		wantError(t, rt.Wait(bg, rt.Gather(bg, dst.Region, src.Region, ended)), ErrHandle, ": index: ")
		dst.verify(j)
	})
}

func TestFetchedIndexIsFreed(t *testing.T) {
	j := newJob(t, spec{ranks: 2, nodes: 2, args: "-ll:csize 1"})
	const n = 50_000
	rt, src, dst := j.ranks[0], j.filled(0, 1, n), j.zeros(0, n)
	index := newModel(j, location{1, allocated}, func(i int) int { return i }, n)
	for range 4 {
		check(t, rt.Wait(bg, rt.Gather(bg, dst, src, index.Region)))
	}
	j.want(dst, testenv.Noise(1, n))
	j.zeros(0, 700_000)
	wantError(t, rt.Wait(bg, rt.Gather(bg, dst, src, index.Region)), ErrOutOfMemory, "index: ", "-ll:csize")
}

func TestBlocksOnEveryPath(t *testing.T) {
	// The list has two adjacent blocks, an empty block, a source row that is read twice, and a block longer than a
	// chunk.
	blocks := []dma.Block{{Dst: 3, Src: 0, Count: 2}, {Dst: 5, Src: 2, Count: 1}, {Dst: 90, Src: 80}, {Dst: 0, Src: 1, Count: 2}, {Dst: 20, Src: 10, Count: 70}}
	onEachPlacement(t, "", func(t *testing.T, j *job, rt *Runtime, p placement) {
		src, dst := newModel(j, p.src, scrambled[[2000]byte](1), 80, 2), newModel(j, p.dst, scrambled[[2000]byte](2), 90, 2)
		given := append([]dma.Block(nil), blocks...)
		copied := rt.CopyBlocks(bg, dst.Region, src.Region, given)
		clear(given)
		check(t, rt.Wait(bg, copied, rt.CopyBlocks(bg, dst.Region, src.Region, nil)))
		dst.assignBlocks(src, blocks)

		within := []dma.Block{{Dst: 10, Src: 0, Count: 5}, {Dst: 5, Src: 15, Count: 5}}
		check(t, rt.Wait(bg, rt.CopyBlocks(bg, dst.Region, dst.Region, within)))
		dst.assignBlocks(dst, within)
		dst.verify(j)
	})
}

func TestEmptyRowsAreAllowed(t *testing.T) {
	onEachPlacement(t, "", func(t *testing.T, j *job, rt *Runtime, p placement) {
		src, dst := newModel(j, p.src, scrambled[int64](1), 4, 2), newModel(j, p.dst, scrambled[int64](2), 4, 2)
		from, to := src.sub([]int{0, 1}, []int{4, 1}).Region, dst.sub([]int{0, 2}, []int{4, 2}).Region
		check(t, rt.Wait(bg,
			rt.CopyBlocks(bg, to, from, []dma.Block{{Dst: 1, Src: 2, Count: 2}}),
			rt.Gather(bg, to, from, indexAt[int](j, p.src, []int{3, 1, 2, 0})),
			rt.Gather(bg, dst.rows(4, 0).Region, src.Region, regionAt[int](j, p.src, 0)),
			rt.Scatter(bg, dst.Region, src.rows(0, 0).Region, regionAt[int32](j, p.dst, 0)),
			rt.CopyFields(bg, []dma.Region{to, dst.rows(0, 1).Region}, []dma.Region{from, src.rows(3, 1).Region}),
		))
		dst.rows(0, 1).assign(src.rows(3, 1))
		dst.verify(j)
	})
}

func TestSmallestBufferCarriesAHugeGatherAndAHugeArgument(t *testing.T) {
	j := newJob(t, spec{ranks: 3, nodes: 3, args: "-gex:obcount 1 -gex:obsize 4k"})
	const n = 100_000
	index := shuffledRows(1, n)
	src, listed := newModel(j, location{0, allocated}, scrambled[int64](1), n), indexAt[int](j, location{1, allocated}, index)
	for _, rt := range []*Runtime{j.ranks[0], j.ranks[2]} {
		dst := newModel(j, location{1, allocated}, scrambled[int64](2), n)
		check(t, rt.Wait(bg, rt.Gather(bg, dst.Region, src.Region, listed)))
		for i, row := range index {
			dst.cells[i] = src.cells[row]
		}
		dst.verify(j)
	}

	argument := testenv.Noise(1, 10_000_000)
	sum, err := crcTask.Spawn(bg, j.ranks[0], 1, argument).Wait(bg)
	check(t, err)
	if sum != crc32.ChecksumIEEE(argument) {
		t.Error("an argument of 10 MB was damaged")
	}
}
