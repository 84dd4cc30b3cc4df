package gpucopy

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/gpu/device"
)

// The driver's memsets repeat a word of at most four bytes over two dimensions. A longer value is therefore set one
// word at a time. Device-to-device copies then double the filled part, until it covers the other dimensions too.
const (
	maxWords = 16
	// maxSeedRows is the most values that are set one word at a time, which is slower than copying them.
	maxSeedRows = 1 << 16
)

// layoutOf returns the layout of runs that repeat over some dimensions, given with the fastest first.
func layoutOf(offset, run int64, dims []region.Dim) *layout.Layout {
	var shape, strides []int64
	for _, d := range slices.Backward(dims) {
		shape, strides = append(shape, d.Count), append(strides, d.Stride)
	}
	l := new(layout.Layout)
	l.Fold(offset, run, shape, strides)
	return l
}

// appendFill appends the transfers that fill a layout with a value. It reports false if they would be too many.
func appendFill(list []device.Transfer, base gpu.Pointer, l layout.Layout, value []byte) ([]device.Transfer, bool) {
	if l.Run == 0 {
		return list, true
	}
	// The order of a fill's dimensions does not matter, and sorting them may let more of them fold.
	slices.SortFunc(l.Outer[:l.Dims], func(a, b region.Dim) int { return cmp.Compare(a.Stride, b.Stride) })
	l = *layoutOf(l.Offset, l.Run, l.Outer[:l.Dims])
	for half := len(value) / 2; len(value)%2 == 0 && bytes.Equal(value[:half], value[half:]); half /= 2 {
		value = value[:half]
	}
	first, dims, strides := base+gpu.Pointer(l.Offset), l.Outer[:l.Dims], int64(0)
	for _, d := range dims {
		strides |= d.Stride
	}
	// Use the largest word size (1, 2 or 4 bytes) that divides the address, the strides and the value's size.
	alignment := strides | int64(first) | int64(len(value)) | 4
	unit, width := alignment&-alignment, l.Run
	switch words := int64(len(value)) / unit; {
	// The driver may refuse to copy rows whose pitch is not a multiple of four.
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
		seed = dims[0]
	}
	if width < l.Run {
		seed.Count = min(seed.Count, maxSeedRows)
	}
	for at := int64(0); at < int64(len(value)); at += unit {
		var word [4]byte
		copy(word[:], value[at:at+unit])
		list = append(list, device.Transfer{
			Kind: device.Fill, Unit: uint8(unit), Value: binary.LittleEndian.Uint32(word[:]),
			Dst: first + gpu.Pointer(at), Width: width, Rows: seed.Count, DstPitch: seed.Stride,
		})
	}
	return appendDoubling(list, first, l.Run, dims, seed.Count)
}

// appendDoubling appends the copies that complete a fill, by doubling the part that is set. The argument filled is how
// many runs of the fastest dimension are set already.
func appendDoubling(list []device.Transfer, first gpu.Pointer, run int64, dims []region.Dim, filled int64) ([]device.Transfer, bool) {
	for d, dim := range dims {
		for ; filled < dim.Count; filled *= 2 {
			part := layoutOf(0, run, append(dims[:d:d], region.Dim{Count: min(filled, dim.Count-filled), Stride: dim.Stride}))
			dst := datapath.GPUCursor{Base: first + gpu.Pointer(filled*dim.Stride), Layout: part}
			src := datapath.GPUCursor{Base: first, Layout: part}
			list = datapath.AppendTransfers(list, device.DeviceToDevice, &dst, &src, part.Bytes(), datapath.MaxBatchBlocks)
			if dst.Position < part.Bytes() || len(list) > datapath.MaxBatchBlocks {
				return list, false
			}
		}
		filled = 1
	}
	return list, true
}
