package engine

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/gpu/device"
)

// The driver's memsets repeat a word of at most four bytes over two dimensions. So a
// longer value is set word by word, and what has been set is then doubled by copies
// until it covers the other dimensions too.
const (
	maxWords = 16
	// seedRows is how many values are set word by word, which is slower than copying.
	seedRows = 1 << 16
)

// startMemsets starts a fill whose memory is pinned, or reports that it takes the mill.
func (c *copyOp) startMemsets() bool {
	run := c.deviceRun()
	list, ok := memsets(run.batch.Transfers[:0], c.to.Pointer(), c.dst.layout, c.pattern.Element())
	if run.batch.Transfers = list; ok {
		c.next, c.path = c.bytes, region.PathGPU
		c.engine.give(c.to.Device(), &run.batch)
	}
	return ok
}

// layoutOf returns the layout of runs that repeat over dimensions, the fastest first.
func layoutOf(offset, run int64, dims []region.Dim) *layout.Layout {
	var shape, strides []int64
	for _, d := range slices.Backward(dims) {
		shape, strides = append(shape, d.Count), append(strides, d.Stride)
	}
	l := new(layout.Layout)
	l.Fold(offset, run, shape, strides)
	return l
}

// memsets appends the transfers of a fill, unless they would be too many.
func memsets(list []device.Transfer, base gpu.Pointer, l layout.Layout, value []byte) ([]device.Transfer, bool) {
	if l.Run == 0 {
		return list, true
	}
	// The order of a fill's dimensions does not matter.
	slices.SortFunc(l.Outer[:l.Dims], func(a, b region.Dim) int { return cmp.Compare(a.Stride, b.Stride) })
	l = *layoutOf(l.Offset, l.Run, l.Outer[:l.Dims])
	for half := len(value) / 2; len(value)%2 == 0 && bytes.Equal(value[:half], value[half:]); half /= 2 {
		value = value[:half]
	}
	first, dims, strides := base+gpu.Pointer(l.Offset), l.Outer[:l.Dims], int64(0)
	for _, d := range dims {
		strides |= d.Stride
	}
	alignment := strides | int64(first) | int64(len(value)) | 4
	unit, width := alignment&-alignment, l.Run
	switch words := int64(len(value)) / unit; {
	// The driver may refuse to double rows at an odd pitch.
	case words > maxWords, strides%4 != 0 && (l.Dims > 1 || words > 1):
		return list, false
	case words > 1 && l.Run > int64(len(value)):
		l.Run = int64(len(value))
		dims = append([]region.Dim{{Count: width / l.Run, Stride: l.Run}}, dims...)
		fallthrough
	case words > 1:
		width = unit
	}
	seed := region.Dim{Count: 1}
	if len(dims) > 0 {
		if seed = dims[0]; width < l.Run {
			seed.Count = min(seed.Count, seedRows)
		}
	}
	for at := int64(0); at < int64(len(value)); at += unit {
		var word [4]byte
		copy(word[:], value[at:at+unit])
		list = append(list, device.Transfer{
			Kind: device.Fill, Unit: uint8(unit), Value: binary.LittleEndian.Uint32(word[:]),
			Dst: first + gpu.Pointer(at), Width: width, Rows: seed.Count, DstPitch: seed.Stride,
		})
	}
	return double(list, first, l.Run, dims, seed.Count)
}

// double appends the copies that spread the first have runs over all dimensions.
func double(list []device.Transfer, first gpu.Pointer, run int64, dims []region.Dim, have int64) ([]device.Transfer, bool) {
	for d, dim := range dims {
		for ; have < dim.Count; have *= 2 {
			part := layoutOf(0, run, append(dims[:d:d], region.Dim{Count: min(have, dim.Count-have), Stride: dim.Stride}))
			dst, src := side{base: first + gpu.Pointer(have*dim.Stride), layout: part}, side{base: first, layout: part}
			list = appendTransfers(list, device.DeviceToDevice, &dst, &src, part.Bytes(), batchBlocks)
			if dst.position < part.Bytes() || len(list) > batchBlocks {
				return list, false
			}
		}
		have = 1
	}
	return list, true
}
