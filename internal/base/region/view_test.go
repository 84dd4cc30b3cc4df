package region

import (
	"math"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/base/arith"
)

var whole = Region{Handle: Handle{Generation: 1}, Dims: 1, ElementBytes: 1, Shape: [MaxDims]int64{1 << 20}, Strides: [MaxDims]int64{1}}

// positions counts how often an array covers each byte.
func positions(offset, elementBytes int, shape, strides []int, counts map[int]int) map[int]int {
	if len(shape) == 0 {
		for i := range elementBytes {
			counts[offset+i]++
		}
		return counts
	}
	for i := range shape[0] {
		positions(offset+i*strides[0], elementBytes, shape[1:], strides[1:], counts)
	}
	return counts
}

func drawView(t *rapid.T) (Region, map[int]int) {
	elementBytes, offset := rapid.IntRange(1, 4).Draw(t, "element"), rapid.IntRange(0, 60).Draw(t, "offset")
	shape := rapid.SliceOfN(rapid.IntRange(0, 4), 1, MaxDims).Draw(t, "shape")
	strides, span := make([]int, len(shape)), elementBytes
	for _, d := range rapid.Permutation([]int{0, 1, 2, 3}[:len(shape)]).Draw(t, "order") {
		strides[d] = span + rapid.IntRange(0, 9).Draw(t, "gap")
		span += max(shape[d]-1, 0) * strides[d]
	}
	view, err := whole.View(int64(offset), arith.Element{Bytes: int64(elementBytes)}, shape, strides)
	if err != nil {
		t.Fatal(err)
	}
	return view, positions(offset, elementBytes, shape, strides, map[int]int{})
}

func TestViewsOverlapIfAndOnlyIfTheyShareAByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, inA := drawView(t)
		for range 20 {
			b, inB := drawView(t)
			shared := false
			for at := range inB {
				shared = shared || inA[at] > 0
			}
			if a.Overlaps(&b) != shared || b.Overlaps(&a) != shared {
				t.Fatalf("%#v and %#v share a byte: %v", a, b, shared)
			}
		}
	})
}

func TestLargeInterleavedViewsAreToldApart(t *testing.T) {
	large := whole
	large.Shape[0] = 1 << 50
	view := func(offset int64, shape, strides []int) *Region {
		r, err := large.View(offset, arith.Element{Bytes: 8}, shape, strides)
		if err != nil {
			t.Fatal(err)
		}
		return &r
	}
	shape, strides := []int{1 << 12, 1 << 12, 1 << 12}, []int{1 << 28, 1 << 16, 16}
	if even := view(0, shape, strides); even.Overlaps(view(8, shape, strides)) || !even.Overlaps(view(1<<39+4, shape, strides)) {
		t.Error("the even and the odd elements of a cube were not told apart")
	}
}

func TestNoViewHasAByteTwiceOrLeavesItsRegion(t *testing.T) {
	small := whole
	small.Shape[0] = 64
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			shape := rapid.SliceOfN(rapid.IntRange(-1, 4), 0, MaxDims+1).Draw(t, "shape")
			strides := rapid.SliceOfN(rapid.OneOf(rapid.IntRange(-2, 20), rapid.Just(math.MaxInt64)), len(shape), len(shape)).Draw(t, "strides")
			offset := rapid.IntRange(-1, 65).Draw(t, "offset")
			view, err := small.View(int64(offset), arith.Element{Bytes: 2}, shape, strides)
			if err != nil {
				continue
			}
			last := offset - 1
			for at, count := range positions(offset, 2, shape, strides, map[int]int{}) {
				last = max(last, at)
				if at < 0 || at >= 64 || count > 1 {
					t.Fatalf("%#v covers byte %d %d times", view, at, count)
				}
			}
			if view.Span() != int64(last+1-offset) {
				t.Fatalf("%#v has the span %d, but ends at %d", view, view.Span(), last)
			}
		}
	})
}
