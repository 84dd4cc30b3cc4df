package layout

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// windowRows is enough rows for the kernels to move a transpose in tiles, and windowPitch takes it out of the caches.
const windowRows, windowColumns, windowPitch = 300, 20, 4096

// drawWindow returns a window of n positions, or a window of such a window, with the offset of each position.
func drawWindow(t *rapid.T, size, n int64) (Layout, []int64) {
	const elements = windowRows * windowColumns
	var offsetOf func(element int64) int64
	var l Layout
	switch rapid.IntRange(0, 4).Draw(t, "kind") {
	case 0:
		l, offsetOf = Dense(size*elements), func(e int64) int64 { return e * size }
	case 1:
		l, offsetOf = rowsOf(size, elements, 3*size), func(e int64) int64 { return e * 3 * size }
	case 2:
		l, offsetOf = rowsOf(size*windowColumns, windowRows, windowPitch), func(e int64) int64 { return e/windowColumns*windowPitch + e%windowColumns*size }
	case 3:
		l.Fold(0, size, []int64{windowColumns, windowRows}, []int64{size, windowPitch})
		offsetOf = func(e int64) int64 { return e/windowRows*size + e%windowRows*windowPitch }
	default:
		l.Fold(7, size, []int64{10, 2, windowRows}, []int64{4 * size, size, windowPitch})
		offsetOf = func(e int64) int64 {
			return 7 + e/(2*windowRows)*4*size + e/windowRows%2*size + e%windowRows*windowPitch
		}
	}
	outer := rapid.Int64Range(0, size*elements-n).Draw(t, "start")
	inner := rapid.Int64Range(0, size*elements-n-outer).Draw(t, "start within")
	if inner > 0 {
		l, outer = l.Window(outer, inner+n), outer+inner
	} else {
		inner = outer
	}
	offsets := make([]int64, n)
	for i := range offsets {
		position := outer + int64(i)
		offsets[i] = offsetOf(position/size) + position%size
	}
	return l.Window(inner, n), offsets
}

func TestEveryKernelKeepsToAWindow(t *testing.T) {
	const allocationBytes = windowRows * windowPitch
	src, before := testenv.Noise(1, allocationBytes), testenv.Noise(2, allocationBytes)
	got, want := slices.Clone(before), slices.Clone(before)
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int64{8, 4, 1, 16, 3}).Draw(t, "element")
		total := size*windowRows*windowColumns>>rapid.IntRange(0, 10).Draw(t, "shift") - rapid.Int64Range(0, 4).Draw(t, "less")
		to, dstOffsets := drawWindow(t, size, total)
		from, srcOffsets := drawWindow(t, size, total)
		at := rapid.Int64Range(0, total-1).Draw(t, "at")
		n := total - at - rapid.Int64Range(0, total-at-1).Draw(t, "left out")
		packed, element := make([]byte, n), testenv.Noise(3, size)
		Pack(packed, src, &from, at)
		for i := range n {
			if packed[i] != src[srcOffsets[at+i]] {
				t.Fatalf("Pack of %v from %d is wrong at byte %d", &from, at, i)
			}
		}
		try := func(name string, kernel func(), result func(old byte, i int64) byte) {
			copy(got, before)
			copy(want, before)
			kernel()
			for i := range n {
				want[dstOffsets[at+i]] = result(want[dstOffsets[at+i]], i)
			}
			if !bytes.Equal(got, want) {
				t.Fatalf("%s of %d B from position %d, of %v to %v", name, n, at, &from, &to)
			}
		}
		copied := func(_ byte, i int64) byte { return packed[i] }
		try("Copy", func() { Copy(got, &to, src, &from, at, n) }, copied)
		try("Unpack", func() { Unpack(got, &to, at, packed) }, copied)
		try("CopyRange", func() { CopyRange(got, &to, at, src, &from, 0, n) }, func(_ byte, i int64) byte { return src[srcOffsets[i]] })
		try("Fill", func() { NewPattern(element, n).Fill(got, &to, at, n) }, func(_ byte, i int64) byte { return element[(at+i)%size] })
		try("Touch", func() { Touch(got[:slices.Max(dstOffsets)+1], &to, at, n, true) }, func(old byte, _ int64) byte { return old })
		try("Combine", func() { Combine(got, &to, at, src, &from, at, n, addBytes) }, func(old byte, i int64) byte { return old + packed[i] })
	})
}

func addBytes(dst, src []byte) {
	for i := range dst {
		dst[i] += src[i]
	}
}

func TestWindowsHaveTheRightRunsBoundsAndEncoding(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.Int64Range(1, 3000).Draw(t, "bytes")
		l, offsets := drawWindow(t, 4, n)
		start, end := l.Bounds()
		if l.Bytes() != n || start > slices.Min(offsets) || end <= slices.Max(offsets) || !l.Fits(end) || l.Fits(slices.Max(offsets)) {
			t.Fatalf("%v has the bounds %d and %d, for offsets from %d to %d", &l, start, end, slices.Min(offsets), slices.Max(offsets))
		}
		for at := int64(0); at < n; {
			offset, length := l.RunAt(at)
			if length < 1 || at+length > n || offset != offsets[at] || offset+length-1 != offsets[at+length-1] {
				t.Fatalf("%v: RunAt(%d) = %d, %d", &l, at, offset, length)
			}
			at += rapid.Int64Range(max(length, 8)/2, max(length, 8)).Draw(t, "step")
		}
		read, r := Layout{Skip: 1, Length: 1}, wire.NewReader(l.Append(nil))
		read.Read(&r)
		if r.End() != nil || read.String() != l.String() {
			t.Fatalf("%v was read as %v", &l, &read)
		}
		if empty := l.Window(n, 0); empty.Bytes() != 0 || !empty.Fits(0) {
			t.Fatalf("an empty window is %v", &empty)
		}
	})
}

func TestWindowOutsideItsArrayDoesNotFit(t *testing.T) {
	for _, window := range [][2]int64{{-1, 5}, {5, 0}, {0, -1}, {0, 41}, {36, 5}, {math.MaxInt64, math.MaxInt64}, {math.MinInt64, 1}} {
		l := rowsOf(4, 10, 8)
		l.Skip, l.Length = window[0], window[1]
		if l.Fits(math.MaxInt64) {
			t.Errorf("%+v fits", l)
		}
	}
}
