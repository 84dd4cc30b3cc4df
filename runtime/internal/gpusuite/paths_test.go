//go:build cgo

package gpusuite

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/runtime"
)

// grid is large enough for a copy of wide elements to take several buffers.
var grid = []int{3, 9, 31, 67}

const gridCells = 3 * 9 * 31 * 67

// A box is a part of the grid.
type box struct{ lo, hi []int }

func randomBoxes(random *rand.Rand) (a, b box) {
	for _, side := range grid {
		length := side
		if random.IntN(3) > 0 {
			length = 1 + random.IntN(side)
		}
		for _, x := range []*box{&a, &b} {
			lo := random.IntN(side - length + 1)
			x.lo, x.hi = append(x.lo, lo), append(x.hi, lo+length)
		}
	}
	return a, b
}

// cells returns the indices of a box's elements, in row-major order.
func (b box) cells() []int {
	cells := []int{0}
	for d, side := range grid {
		var finer []int
		for _, cell := range cells {
			for i := b.lo[d]; i < b.hi[d]; i++ {
				finer = append(finer, cell*side+i)
			}
		}
		cells = finer
	}
	return cells
}

func (b box) of(r dma.Region) dma.Region { return testenv.Must(r.Sub(b.lo, b.hi)) }

func randomCells[T any](seed int) []T {
	cells := make([]T, gridCells)
	testenv.Must(binary.Decode(testenv.Noise(seed, binary.Size(cells)), binary.NativeEndian, cells))
	return cells
}

// grids returns a region in every kind of memory of every rank.
func grids[T any](r *rank) []dma.Region {
	var cell T
	const offset = 24 // Of a region within the application's allocation.
	own := []dma.Region{
		testenv.Must(runtime.Alloc[T](r.Runtime, r.HostMemory(), grid...)),
		testenv.Must(runtime.AllocPinned[T](r.Runtime, r.gpu, grid...)),
		testenv.Must(runtime.AttachGPU[T](r.Runtime, r.gpu, r.alloc(offset+gridCells*binary.Size(cell))+offset, grid...)),
	}
	for _, memory := range testenv.Must(r.GPUMemories()) {
		own = append(own, testenv.Must(runtime.Alloc[T](r.Runtime, memory, grid...)))
	}
	return slices.Concat(all(r, own)...)
}

// pathsBetween returns the paths that a copy may take in a job of two ranks per host,
// or none if it involves no GPU.
func pathsBetween(dst, src dma.Memory) []string {
	_, toGPU := dst.GPU()
	_, fromGPU := src.GPU()
	switch {
	case !toGPU && !fromGPU:
		return nil
	case dst.Rank()/2 != src.Rank()/2:
		return []string{"staged-tcp"}
	case dst == src:
		return []string{"gpu"}
	case toGPU && fromGPU && dst.Rank() == src.Rank():
		return []string{"gpu-peer"}
	case toGPU && fromGPU:
		return []string{"gpu-ipc"}
	case dst.Rank() == src.Rank():
		return []string{"host-gpu"}
	}
	return []string{"host-gpu", "staged-shm"}
}

// copyBetweenAll has rank 0 copy a random box from each of three ranks' regions to each other.
func copyBetweenAll[T comparable](r *rank, seed uint64) {
	regions, random := grids[T](r), rand.New(rand.NewPCG(seed, 0))
	defer r.barrier()
	if r.Rank() != 0 {
		return
	}
	regions = slices.DeleteFunc(regions, func(region dma.Region) bool { return region.Memory().Rank() == 3 })
	models := make([][]T, len(regions))
	for i, region := range regions {
		models[i] = randomCells[T](i)
		store(r, region, models[i])
	}
	for d, dst := range regions {
		for s, src := range regions {
			paths := pathsBetween(dst.Memory(), src.Memory())
			if d == s || paths == nil {
				continue
			}
			var path dma.Path
			to, from := randomBoxes(random)
			r.wait(r.Copy(bg, to.of(dst), from.of(src), runtime.RecordPath(&path)))
			if !slices.Contains(paths, path.String()) {
				r.t.Errorf("%v -> %v took %v, want %v", src, dst, path, paths)
			}
			sources := from.cells()
			for i, cell := range to.cells() {
				models[d][cell] = models[s][sources[i]]
			}
			want(r, dst, models[d])
		}
	}
}

func everyPath(r *rank) {
	copyBetweenAll[byte](r, 1)
	copyBetweenAll[[3]uint64](r, 2)
}

func TestStridedCopiesOnEveryPath(t *testing.T) { job{ranks: 4, nodes: 2}.run(t, everyPath) }

func TestStridedCopiesThroughOneSmallBuffer(t *testing.T) {
	job{ranks: 4, nodes: 2, args: "-gex:obcount 1 -gex:obsize 4k"}.run(t, func(r *rank) { copyBetweenAll[[3]byte](r, 3) })
}

func TestCopiesBetweenARanksGPUs(t *testing.T) {
	job{ranks: 1}.run(t, everyPath)
}

func fillBoxes[T comparable](r *rank) {
	region, model := testenv.Must(runtime.Alloc[T](r.Runtime, r.gpu, grid...)), make([]T, gridCells)
	random := rand.New(rand.NewPCG(4, 0))
	var zero T
	for _, value := range append(randomCells[T](5)[:6], zero) {
		part, _ := randomBoxes(random)
		r.wait(runtime.Fill(bg, r.Runtime, part.of(region), value))
		for _, cell := range part.cells() {
			model[cell] = value
		}
		want(r, region, model)
	}
}

func TestFills(t *testing.T) {
	job{ranks: 1}.run(t, func(r *rank) {
		fillBoxes[byte](r)
		fillBoxes[uint16](r)
		fillBoxes[[3]byte](r)
		fillBoxes[uint32](r)
		fillBoxes[uint64](r)
		fillBoxes[[3]uint64](r)
	})
}

func TestReductionsIntoOneGPUAreAtomic(t *testing.T) {
	job{ranks: 4, nodes: 2}.run(t, func(r *rank) {
		const cells, rounds = 1000, 50
		sum := all(r, testenv.Must(runtime.Alloc[int64](r.Runtime, r.gpu, cells)))[0]
		ones := store(r, testenv.Must(runtime.Alloc[int64](r.Runtime, r.gpu, cells)), slices.Repeat([]int64{1}, cells))
		var added []runtime.Event
		for range rounds {
			added = append(added, runtime.Reduce[int64](bg, r.Runtime, sum, ones, runtime.Sum))
		}
		r.wait(added...)
		r.barrier()
		want(r, sum, slices.Repeat([]int64{4 * rounds}, cells))
	})
}

func TestTransposesAndBlockLists(t *testing.T) {
	job{ranks: 4, nodes: 2}.run(t, func(r *rank) {
		const side = 64
		src, data := testenv.Must(runtime.Alloc[byte](r.Runtime, r.gpu, side, side)), testenv.Noise(r.Rank(), side*side)
		flat := store(r, r.onGPU(side*side), data)
		store(r, src, data)
		for step := range r.Size() {
			to := (r.Rank() + step) % r.Size()
			turned, paged := all(r, testenv.Must(runtime.Alloc[byte](r.Runtime, r.gpu, side, side)))[to], all(r, r.onGPU(side*side))[to]
			wantTurned, wantPaged := make([]byte, side*side), make([]byte, side*side)
			var blocks []dma.Block
			for row, place := range rand.New(rand.NewPCG(6, 0)).Perm(side) {
				blocks = append(blocks, dma.Block{Dst: place * side, Src: row * side, Count: side - 1})
				copy(wantPaged[place*side:], data[row*side:][:side-1])
				for column := range side {
					wantTurned[column*side+row] = data[row*side+column]
				}
			}
			r.wait(r.Copy(bg, turned, testenv.Must(src.Transpose(1, 0))), r.CopyBlocks(bg, paged, flat, blocks))
			want(r, turned, wantTurned)
			want(r, paged, wantPaged)
		}
	})
}
