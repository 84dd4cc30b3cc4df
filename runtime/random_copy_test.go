package runtime

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// A rectangle is a random part of a region of its own.
type rectangle struct {
	whole, part dma.Region
	lo          []int
	contents    []byte
}

func drawRectangle(t *rapid.T, j *job, gpus bool, elementBytes int, shape []int) rectangle {
	r := rectangle{lo: make([]int, len(shape))}
	hi, outer := slices.Clone(shape), slices.Clone(shape)
	margin := rapid.SampledFrom([]int{0, 0, 1, 2})
	for d := range shape {
		r.lo[d] = margin.Draw(t, "before")
		hi[d] += r.lo[d]
		outer[d] = hi[d] + margin.Draw(t, "after")
	}
	rt := j.ranks[rapid.IntRange(0, len(j.ranks)-1).Draw(t, "owner")]
	memory := rt.HostMemory()
	if gpus && rapid.Bool().Draw(t, "on GPU") {
		memory = rapid.SampledFrom(must(rt.GPUMemories())).Draw(t, "GPU")
	}
	r.whole = must(hideRegion(rt.engine.Alloc(openMemory(memory), arith.Element{Bytes: int64(elementBytes)}, outer)))
	r.part = must(r.whole.Sub(r.lo, hi))
	r.contents = testenv.Noise(rapid.Uint64Range(0, 1<<24).Draw(t, "seed"), int(r.whole.Bytes()))
	j.store(r.whole, r.contents)
	return r
}

// element returns the bytes of the n-th element of the part.
func (r rectangle) element(n int, shape, outer []int) []byte {
	index, stride := 0, 1
	for d := len(shape) - 1; d >= 0; d-- {
		index += (r.lo[d] + n%shape[d]) * stride
		n, stride = n/shape[d], stride*outer[d]
	}
	return r.contents[index*r.whole.ElementBytes():][:r.whole.ElementBytes()]
}

// drawShape mixes tiny copies with those that span buffers and fragments.
func drawShape(t *rapid.T, elementBytes int) []int {
	budget := rapid.SampledFrom([]int{300, 20_000, 20_000, 2_500_000}).Draw(t, "bytes") / elementBytes
	dims := rapid.IntRange(1, 4).Draw(t, "dims")
	shape, long := make([]int, dims), rapid.IntRange(0, dims-1).Draw(t, "long dimension")
	for d := range shape {
		if d != long {
			shape[d] = rapid.SampledFrom([]int{2, 1, 3, 5, 2, 1, 3, 7, 0}).Draw(t, "extent")
			budget /= max(shape[d], 1)
		}
	}
	if long < dims-1 {
		budget = min(budget, 500)
	}
	shape[long] = 1 + budget - rapid.IntRange(0, budget/2).Draw(t, "slack")
	return shape
}

func drawSpec(t *rapid.T) spec {
	s := spec{ranks: rapid.IntRange(1, 4).Draw(t, "ranks")}
	s.nodes = s.ranks - rapid.IntRange(0, s.ranks-1).Draw(t, "shared nodes")
	s.args = fmt.Sprintf("-gex:obcount %d -gex:obsize %d -gex:batch %v -gex:cksum %v -ll:inflight %d",
		rapid.SampledFrom([]int{1, 2, 3, 64}).Draw(t, "obcount"), rapid.SampledFrom([]int{4096, 4099, 65536, 262144}).Draw(t, "obsize"),
		rapid.IntRange(0, 3).Draw(t, "batch") < 3, rapid.IntRange(0, 3).Draw(t, "cksum") == 3,
		rapid.SampledFrom([]int{1000, 1, 3}).Draw(t, "inflight"))
	switch rapid.SampledFrom([]string{"best", "tcp", "sim", "rings"}).Draw(t, "network") {
	case "tcp":
		s.args += " -ll:networks tcp"
	case "sim":
		s.args += " -ll:networks tcp"
		s.simBytes = rapid.SampledFrom([]int{997, 5003, 300_000}).Draw(t, "link bytes")
	case "rings":
		s.nodes, s.args, s.adjust = 1, s.args+" -level net=error", unmappable
	}
	return s
}

func copiesMatchNaiveOnes(t *rapid.T, cuda string) {
	s := drawSpec(t)
	s.cuda = cuda
	if cuda != "" {
		s.args += " -ll:gpu 2"
	}
	j := newJob(t, s)
	type planned struct {
		dst, src  rectangle
		requester *Runtime
		event     Event
	}
	copies := make([]planned, rapid.IntRange(1, 8).Draw(t, "copies"))
	for i := range copies {
		elementBytes := rapid.SampledFrom([]int{8, 24, 1, 2, 3, 4, 16, 1001}).Draw(t, "element bytes")
		shape := drawShape(t, elementBytes)
		copies[i] = planned{
			dst: drawRectangle(t, j, cuda != "", elementBytes, shape), src: drawRectangle(t, j, cuda != "", elementBytes, shape),
			requester: j.ranks[rapid.IntRange(0, s.ranks-1).Draw(t, "requester")],
		}
	}
	for i := range copies {
		var after Event
		if i > 0 && rapid.IntRange(0, 3).Draw(t, "ordered") == 3 {
			after = copies[i-1].event
		}
		c := &copies[i]
		c.event = c.requester.Copy(bg, c.dst.part, c.src.part, After(after))
	}
	for _, c := range copies {
		check(t, c.requester.Wait(bg, c.event))
		shape, dstOuter, srcOuter := c.src.part.Shape(), c.dst.whole.Shape(), c.src.whole.Shape()
		for n := range int(c.src.part.Bytes()) / c.src.part.ElementBytes() {
			copy(c.dst.element(n, shape, dstOuter), c.src.element(n, shape, srcOuter))
		}
		j.want(c.dst.whole, c.dst.contents)
		j.want(c.src.whole, c.src.contents)
	}
}

func TestRandomHostCopiesMatchNaiveOnes(t *testing.T) {
	shareCores(t)
	rapid.Check(t, func(t *rapid.T) { copiesMatchNaiveOnes(t, "") })
}

func TestRandomGPUCopiesMatchNaiveOnes(t *testing.T) {
	shareCores(t)
	checkWithGPUs(t, copiesMatchNaiveOnes)
}

func checkWithGPUs(t *testing.T, property func(t *rapid.T, cuda string)) {
	cuda := gputest.Library(t)
	rapid.Check(t, func(t *rapid.T) { property(t, cuda) })
	if live := gputest.Attach(t, cuda).Counts().Live; live != (gputest.Live{}) {
		t.Errorf("the driver did not get everything back: %+v", live)
	}
}
