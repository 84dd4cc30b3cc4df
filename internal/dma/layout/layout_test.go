package layout

import (
	"bytes"
	"cmp"
	"math"
	"math/big"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// A box is a rectangle within a row-major array.
type box struct {
	layout          Layout
	allocationBytes int64
	// offsets holds the offset of each position, found with no folding.
	offsets []int64
}

func drawShape(t *rapid.T) (elementBytes int64, shape []int64) {
	return rapid.SampledFrom([]int64{1, 2, 3, 4, 8, 16, 24}).Draw(t, "element"),
		rapid.SliceOfN(rapid.SampledFrom([]int64{2, 3, 1, 4, 2, 3, 5, 1, 0}), 1, region.MaxDims).Draw(t, "shape")
}

// drawBox pads each dimension by multiples of gap.
func drawBox(t *rapid.T, elementBytes int64, shape []int64, gap int64) box {
	b := box{allocationBytes: elementBytes}
	strides, offset := make([]int64, len(shape)), int64(0)
	for d := range slices.Backward(shape) {
		before, after := gap*rapid.Int64Range(0, 1).Draw(t, "before"), gap*rapid.Int64Range(0, 1).Draw(t, "after")
		strides[d], offset = b.allocationBytes, offset+before*b.allocationBytes
		b.allocationBytes *= max(before+shape[d]+after, 1)
	}
	var walk func(d int, at int64)
	walk = func(d int, at int64) {
		if d == len(shape) {
			for i := range elementBytes {
				b.offsets = append(b.offsets, at+i)
			}
			return
		}
		for i := range shape[d] {
			walk(d+1, at+i*strides[d])
		}
	}
	walk(0, offset)
	b.layout.Fold(offset, elementBytes, shape, strides)
	return b
}

func TestKernelsResumeAnywhere(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		elementBytes, shape := drawShape(t)
		from := drawBox(t, elementBytes, shape, 1)
		to := drawBox(t, elementBytes, rapid.Permutation(shape).Draw(t, "destination"), 1)
		src, total := testenv.Noise(1, from.allocationBytes), int64(len(from.offsets))
		for range 10 {
			at := rapid.Int64Range(0, total).Draw(t, "at")
			n := total - at - rapid.Int64Range(0, total-at).Draw(t, "left out")
			want, wantPacked := testenv.Noise(2, to.allocationBytes), make([]byte, n)
			copied, unpacked, packed := slices.Clone(want), slices.Clone(want), make([]byte, n)
			for i := range n {
				wantPacked[i] = src[from.offsets[at+i]]
				want[to.offsets[at+i]] = wantPacked[i]
			}
			Copy(copied, &to.layout, src, &from.layout, at, n)
			Pack(packed, src, &from.layout, at)
			Unpack(unpacked, &to.layout, at, wantPacked)
			if c, p, u := bytes.Equal(copied, want), bytes.Equal(packed, wantPacked), bytes.Equal(unpacked, want); !c || !p || !u {
				t.Fatalf("%v to %v: Copy %v, Pack %v, Unpack %v", &from.layout, &to.layout, c, p, u)
			}
		}
	})
}

// No memory is touched here, so the gaps can take offsets far past 2^32.
func TestBlocksAndRuns(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		elementBytes, shape := drawShape(t)
		gap := int64(1) << (48 / len(shape))
		from, to := drawBox(t, elementBytes, shape, gap), drawBox(t, elementBytes, shape, gap)
		total := int64(len(from.offsets))
		if l := &from.layout; l.Bytes() != total || !l.Fits(from.allocationBytes) || total > 0 && l.Fits(from.offsets[total-1]) {
			t.Fatalf("%v should have %d B, within %d", l, total, from.allocationBytes)
		}
		limit := rapid.Int64Range(1, total+1).Draw(t, "limit")
		for at := rapid.Int64Range(0, total).Draw(t, "at"); at < total; {
			offset, length := from.layout.RunAt(at)
			if offset != from.offsets[at] || length < 1 || from.offsets[at+length-1] != offset+length-1 {
				t.Fatalf("%v: RunAt(%d) = %d, %d", &from.layout, at, offset, length)
			}
			b := NextBlock(&to.layout, at, &from.layout, at, limit)
			if b.Bytes() < 1 || b.Bytes() > limit {
				t.Fatalf("block %+v with limit %d", b, limit)
			}
			for i := range b.Bytes() {
				if row, column := i/b.Width, i%b.Width; b.Dst+row*b.DstPitch+column != to.offsets[at+i] || b.Src+row*b.SrcPitch+column != from.offsets[at+i] {
					t.Fatalf("%v to %v: block %+v at %d", &from.layout, &to.layout, b, at)
				}
			}
			at += b.Bytes()
		}
	})
}

func TestPositionsPast32Bits(t *testing.T) {
	l, dense := Layout{Offset: 1, Run: 10, Dims: 1, Outer: [region.MaxDims]region.Dim{{Count: 1 << 40, Stride: 16}}}, Dense(10<<40)
	want := Block{Dst: 10 << 33, Src: 1 + 16<<33, Width: 10, Rows: 1<<40 - 1<<33, DstPitch: 10, SrcPitch: 16}
	if got := NextBlock(&dense, 10<<33, &l, 10<<33, math.MaxInt64); got != want {
		t.Errorf("%+v, want %+v", got, want)
	}
}

func TestFold(t *testing.T) {
	for want, c := range map[string][2][]int64{
		"offset 64, 192 B":                       {{2, 3, 4}, {96, 32, 8}},
		"offset 64, 30 x 240 B (stride 256)":     {{30, 30}, {256, 8}},
		"offset 64, 6 x 16 B (stride 32)":        {{2, 3, 2}, {96, 32, 8}},
		"offset 64, 5 x 8 B (stride 96)":         {{5, 1, 1}, {96, 32, 8}},
		"offset 64, 3 x 2 x 16 B (stride 96 32)": {{3, 2, 2}, {96, 32, 8}},
		"offset 0, 0 B":                          {{0, 2, 2}, {96, 32, 8}},
	} {
		l := Layout{Dims: 3}
		l.Fold(64, 8, c[0], c[1])
		if l.String() != want {
			t.Errorf("shape %v folds to %v, want %s", c[0], &l, want)
		}
	}
}

func TestFitsAgainstBigIntegers(t *testing.T) {
	number := rapid.Custom(func(t *rapid.T) int64 {
		// 1<<63 wraps, so this also gives the highest and the lowest numbers.
		return 1<<rapid.IntRange(0, 63).Draw(t, "bit") + rapid.Int64Range(-2, 2).Draw(t, "beside")
	})
	rapid.Check(t, func(t *rapid.T) {
		for range 30 {
			l := Layout{Offset: number.Draw(t, "offset"), Run: number.Draw(t, "run"), Dims: rapid.IntRange(0, region.MaxDims).Draw(t, "dims")}
			span, sound := big.NewInt(l.Run), l.Offset >= 0 && l.Run >= 0
			for i := range l.Dims {
				l.Outer[i] = region.Dim{Count: number.Draw(t, "count"), Stride: number.Draw(t, "stride")}
			}
			for _, d := range slices.SortedStableFunc(slices.Values(l.Outer[:l.Dims]), func(a, b region.Dim) int { return cmp.Compare(a.Stride, b.Stride) }) {
				sound = sound && l.Run > 0 && d.Count > 0 && big.NewInt(d.Stride).Cmp(span) >= 0
				span.Add(span, new(big.Int).Mul(big.NewInt(d.Count-1), big.NewInt(d.Stride)))
			}
			end := span.Add(span, big.NewInt(l.Offset))
			sound = sound && end.IsInt64()
			if l.Fits(math.MaxInt64) != sound || sound && (!l.Fits(end.Int64()) || l.Fits(end.Int64()-1)) {
				t.Fatalf("%+v ends at %v; sound: %v", l, end, sound)
			}
		}
	})
}

func TestFitsRefusesWrapping(t *testing.T) {
	for _, l := range []Layout{
		{Offset: math.MaxInt64, Run: 2},
		{Run: 1, Dims: 1, Outer: [region.MaxDims]region.Dim{{Count: 1<<32 + 1, Stride: 1 << 32}}},
		{Run: 1 << 62, Dims: 1, Outer: [region.MaxDims]region.Dim{{Count: 2, Stride: 1 << 62}}},
		{Run: 1, Dims: 1, Outer: [region.MaxDims]region.Dim{{Count: math.MinInt64, Stride: 1}}},
	} {
		if l.Fits(math.MaxInt64) {
			t.Errorf("%+v fits", l)
		}
	}
}

// Whatever a peer sends, a layout that fits stays within its allocation.
func FuzzRead(f *testing.F) {
	full := Layout{Offset: 3, Run: 2, Dims: region.MaxDims, Outer: [region.MaxDims]region.Dim{{Count: 2, Stride: 4}, {Count: 2, Stride: 9}, {Count: 2, Stride: 20}, {Count: 2, Stride: 50}}}
	if n := len(full.Append(nil)); n != MaxEncodedBytes {
		f.Errorf("the largest layout takes %d B", n)
	}
	f.Add([]byte(full.Append(nil)))
	for _, window := range [][2]int64{{3, 20}, {31, 2}, {-1, 5}, {5, 0}, {math.MaxInt64, math.MaxInt64}} {
		full.Skip, full.Length = window[0], window[1]
		f.Add([]byte(full.Append(nil)))
	}
	f.Add(append([]byte(wire.Body(nil).Int64(0).Int64(1).Uint8(region.MaxDims+1)), make([]byte, 16*(region.MaxDims+1))...))
	f.Fuzz(func(t *testing.T, body []byte) {
		var l Layout
		r := wire.NewReader(body)
		l.Read(&r)
		if r.End() != nil {
			return
		}
		if !bytes.Equal(l.Append(nil), body) {
			t.Errorf("%+v does not encode as it was read", l)
		}
		if memory := make([]byte, 4096); l.Fits(4096) {
			Unpack(memory, &l, 0, bytes.Repeat([]byte{1}, int(l.Bytes())))
			if n := bytes.Count(memory, []byte{1}); int64(n) != l.Bytes() {
				t.Errorf("%v names %d distinct bytes", &l, n)
			}
		}
	})
}
