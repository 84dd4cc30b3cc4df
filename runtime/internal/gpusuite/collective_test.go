//go:build cgo

package gpusuite

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/runtime"
)

func TestCollectivesWithinAHost(t *testing.T) { job{ranks: 3, nodes: 1}.run(t, everyCollective) }

func TestCollectivesBetweenHosts(t *testing.T) { job{ranks: 4, nodes: 2}.run(t, everyCollective) }

func everyCollective(r *rank) {
	for _, block := range []int{3, 140_001} {
		collectivesOf(r, block, func(n int) dma.Region { return testenv.Must(runtime.Alloc[float32](r.Runtime, r.gpu, n)) })
	}
	// One rank has host memory, and the others have a column of the application's own allocation.
	collectivesOf(r, 100, func(n int) dma.Region {
		if r.Rank() == 1 {
			return testenv.Must(runtime.Alloc[float32](r.Runtime, r.HostMemory(), n, 1))
		}
		matrix := testenv.Must(runtime.AttachGPU[float32](r.Runtime, r.gpu, r.alloc(4*3*n), n, 3))
		return testenv.Must(matrix.Sub([]int{0, 1}, []int{n, 2}))
	})
}

// collectivesOf checks each collective. The numbers are small integers, whose sums are exact in any order.
func collectivesOf(r *rank, block int, alloc func(n int) dma.Region) {
	g, self, size, root := r.World(), r.Rank(), r.Size(), r.Size()-1
	n := size * block
	numbers := func(n int, f func(i int) int) []float32 {
		values := make([]float32, n)
		for i := range values {
			values[i] = float32(f(i))
		}
		return values
	}
	value := func(rank, i int) int { return 100_000*rank + i%99_991 }
	sum := func(i int) int { return 100_000*size*(size-1)/2 + size*(i%99_991) }
	gathered := func(i int) int { return value(i/block, i%block) }
	transposed := func(i int) int { return value(i/block, self*block+i%block) }
	own := numbers(n, func(i int) int { return value(self, i) })
	dst, src, rows := alloc(n), store(r, alloc(n), own), slices.Repeat([]int{block}, size)
	onRoot := n * (self / root)
	for _, c := range []struct {
		start func(after runtime.OpOption) runtime.Event
		// The call writes the first elements of dst, which holds a copy of src before it.
		elements int
		result   func(i int) int
	}{
		{func(o runtime.OpOption) runtime.Event { return g.AllReduce(bg, dst, src, runtime.Sum, o) }, n, sum},
		{func(o runtime.OpOption) runtime.Event { return g.AllReduce(bg, dst, dst, runtime.Sum, o) }, n, sum},
		{func(o runtime.OpOption) runtime.Event { return g.Reduce(bg, root, dst, src, runtime.Sum, o) }, onRoot, sum},
		{
			func(o runtime.OpOption) runtime.Event {
				return g.ReduceScatter(bg, dst.Rows(0, block), src, runtime.Sum, o)
			},
			block, func(i int) int { return sum(self*block + i) },
		},
		{func(o runtime.OpOption) runtime.Event { return g.Broadcast(bg, root, dst, o) }, n, func(i int) int { return value(root, i) }},
		{func(o runtime.OpOption) runtime.Event { return g.AllGather(bg, dst, src.Rows(0, block), o) }, n, gathered},
		{func(o runtime.OpOption) runtime.Event { return g.Gather(bg, root, dst, src.Rows(0, block), o) }, onRoot, gathered},
		{
			func(o runtime.OpOption) runtime.Event { return g.Scatter(bg, root, dst.Rows(0, block), src, o) },
			block, func(i int) int { return value(root, self*block+i) },
		},
		{func(o runtime.OpOption) runtime.Event { return g.AllToAll(bg, dst, dst, o) }, n, transposed},
		{func(o runtime.OpOption) runtime.Event { return g.AllToAllV(bg, dst, rows, src, rows, o) }, n, transposed},
	} {
		r.wait(c.start(runtime.After(r.Copy(bg, dst, src))))
		want(r, dst, append(numbers(c.elements, c.result), own[c.elements:]...))
	}
	want(r, src, own)
}

func TestAStreamWaitsForAnAllReduceOfWhatItWrote(t *testing.T) {
	job{ranks: 4, nodes: 2, env: []string{"CUDA_MODULE_LOADING=EAGER"}}.run(t, func(r *rank) {
		numbers, seen := testenv.Must(runtime.Alloc[uint8](r.Runtime, r.gpu, size)), r.onGPU(size)
		stream := r.newStream()
		r.memset(stream, r.pointer(numbers), byte(r.Rank()+1), size)
		summed := r.World().AllReduce(bg, numbers, numbers, runtime.Sum, runtime.After(r.RecordStream(bg, r.gpu, stream)))
		r.check(r.HoldStream(bg, r.gpu, stream, summed))
		r.copy(stream, r.pointer(seen), r.pointer(numbers), size)
		r.synchronize(stream)
		r.wait(summed)
		want(r, seen, repeated(1+2+3+4, size))
	})
}
