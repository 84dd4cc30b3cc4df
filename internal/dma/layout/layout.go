// Package layout says where the bytes of a strided region lie, and copies them in host memory.
//
// A copy is addressed by position: position n is its n-th byte in row-major order. A Layout (layout.go) turns any range
// of positions into two-dimensional blocks (block.go), so a copy can stop and resume at any byte, even within an
// element. CPU loops, called kernels (kernel.go, tile.go), copy the blocks. A reduction packs narrow
// blocks before it combines them (combine.go).
package layout

import (
	"fmt"
	"math"

	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/net/wire"
)

// A Layout describes a strided array as a run, which is a range of contiguous bytes, repeated over outer dimensions.
type Layout struct {
	// Offset is where the first byte lies in its allocation.
	Offset int64
	// Run is the length of each run. It is 0 only in an empty layout.
	Run int64
	// Outer holds Dims dimensions, the fastest first.
	Dims  int
	Outer [region.MaxDims]region.Dim
	// If Length is not 0, the layout is a window of that array: it has Length positions, after the first Skip.
	Skip, Length int64
}

// Dense returns the layout of n contiguous bytes.
func Dense(n int64) Layout { return Layout{Run: n} }

// Fold sets l to the simplest layout of a row-major array. It drops dimensions
// of one element, and joins those that follow each other without a gap.
func (l *Layout) Fold(offset, elementBytes int64, shape, strides []int64) {
	l.Offset, l.Run, l.Dims = offset, elementBytes, 0
	l.Skip, l.Length = 0, 0
	for d := len(shape) - 1; d >= 0; d-- {
		count, stride := shape[d], strides[d]
		switch {
		case count == 0:
			l.Offset, l.Run, l.Dims = 0, 0, 0
			return
		case count == 1:
		case l.Dims == 0 && stride == l.Run:
			l.Run *= count
		case l.Dims > 0 && stride == l.Outer[l.Dims-1].Count*l.Outer[l.Dims-1].Stride:
			l.Outer[l.Dims-1].Count *= count
		default:
			l.Outer[l.Dims] = region.Dim{Count: count, Stride: stride}
			l.Dims++
		}
	}
}

// Window returns the layout of n positions of l, from position at.
func (l *Layout) Window(at, n int64) Layout {
	if n == 0 {
		return Layout{}
	}
	if offset, length := l.RunAt(at); n <= length {
		return Layout{Offset: offset, Run: n}
	}
	window := *l
	window.Skip, window.Length = l.Skip+at, n
	return window
}

// Bytes returns the number of positions.
func (l *Layout) Bytes() int64 {
	if l.Length != 0 {
		return l.Length
	}
	return l.arrayBytes()
}

// Bounds returns a range of offsets that holds every byte of the layout, which must not be empty.
func (l *Layout) Bounds() (start, end int64) {
	end = l.Offset + l.Run
	for _, d := range l.Outer[:l.Dims] {
		end += (d.Count - 1) * d.Stride
	}
	return l.Offset, end
}

func (l *Layout) arrayBytes() int64 {
	n := l.Run
	for _, d := range l.Outer[:l.Dims] {
		n *= d.Count
	}
	return n
}

// Fits reports whether the layout is well formed and lies within an allocation of the given size, with no overflow and
// no byte at two positions. The other methods are safe only on a layout that has passed this check.
func (l *Layout) Fits(allocationBytes int64) bool {
	span, ok := l.Run, l.Offset >= 0 && l.Run >= 0
	outer := l.Outer[:l.Dims]
	if l.Dims > 1 {
		// A transposed layout has its strides in any order.
		sorted := l.Outer
		outer = sorted[:l.Dims]
		for i := 1; i < len(outer); i++ {
			for j := i; j > 0 && outer[j].Stride < outer[j-1].Stride; j-- {
				outer[j], outer[j-1] = outer[j-1], outer[j]
			}
		}
	}
	for _, d := range outer {
		extent, small := region.Multiply(d.Count-1, d.Stride)
		ok = ok && small && span > 0 && d.Stride >= span && extent <= math.MaxInt64-span
		span += extent
	}
	if l.Skip|l.Length != 0 {
		ok = ok && l.Dims > 0 && l.Skip >= 0 && l.Length > 0 && l.Length <= l.arrayBytes()-l.Skip
	}
	return ok && span <= allocationBytes-l.Offset
}

// String gives the layout as in "offset 64, 30 x 240 B (stride 256)".
func (l *Layout) String() string {
	counts, strides := "", ""
	for _, d := range l.Outer[:l.Dims] {
		counts = fmt.Sprintf("%d x %s", d.Count, counts)
		strides = fmt.Sprintf(" %d%s", d.Stride, strides)
	}
	if strides != "" {
		strides = " (stride" + strides + ")"
	}
	text := fmt.Sprintf("offset %d, %s%d B%s", l.Offset, counts, l.Run, strides)
	if l.Length != 0 {
		text += fmt.Sprintf(", %d B from position %d", l.Length, l.Skip)
	}
	return text
}

// MaxEncodedBytes is the most that Append adds.
const MaxEncodedBytes = 17 + 16*region.MaxDims + 16

// Append encodes the layout.
func (l *Layout) Append(b wire.Body) wire.Body {
	b = b.Int64(l.Offset).Int64(l.Run).Uint8(uint8(l.Dims))
	for _, d := range l.Outer[:l.Dims] {
		b = b.Int64(d.Count).Int64(d.Stride)
	}
	if l.Dims > 0 {
		b = b.Int64(l.Skip).Int64(l.Length)
	}
	return b
}

// Read decodes what Append wrote.
func (l *Layout) Read(r *wire.Reader) {
	l.Offset, l.Run, l.Dims = r.Int64(), r.Int64(), int(r.Uint8())
	if l.Dims > region.MaxDims {
		l.Dims = 0
		r.Fail()
	}
	for i := range l.Dims {
		l.Outer[i] = region.Dim{Count: r.Int64(), Stride: r.Int64()}
	}
	l.Skip, l.Length = 0, 0
	if l.Dims > 0 {
		l.Skip, l.Length = r.Int64(), r.Int64()
	}
}
