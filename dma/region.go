// Package dma has the regions that copies move data between, and the engine that
// plans and carries out those copies.
//
// Applications get regions from runtime.Alloc and copy them with Runtime.Copy.
// They use [Region], [Memory], [Block] and [Path]; the rest is wiring for package runtime,
// which only [NewEngine] leads to, and may change in any release.
package dma

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/layout"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/mem"
	"github.com/sluice/sluice/watchdog"
)

// A Memory is the host memory of a rank, or one of its GPUs.
type Memory struct{ place ledger.Place }

// Rank returns the rank that owns the memory.
func (m Memory) Rank() int { return int(m.place.Rank) }

// GPU returns the memory's CUDA device number, and whether it is a GPU at all.
func (m Memory) GPU() (ordinal int, ok bool) { return int(m.place.GPU), m.place.GPU != mem.Host }

// String gives "rank 0 host" or "rank 7 gpu0".
func (m Memory) String() string {
	return watchdog.Place{Rank: m.Rank(), GPU: int(m.place.GPU)}.String()
}

// A Region is a handle to an array of 1 to 4 dimensions in some rank's memory, or
// to a view of one: a rectangle, a transpose or a field. An array's elements are in
// row-major order: the last index varies fastest.
//
// It is a plain value without pointers. Any rank of the job that gets it, through
// runtime.AllGather for example, can copy from it and to it.
type Region struct {
	memory Memory
	handle mem.Handle
	dims   int8
	class  arith.Class
	// offset and strides are in bytes.
	offset, elementBytes int64
	shape, strides       [layout.MaxDims]int64
}

// newRegion returns the region of a whole array, without its handle, and its size.
func newRegion(m Memory, element arith.Element, shape []int) (Region, int64, *fault.Error) {
	if len(shape) < 1 || len(shape) > layout.MaxDims {
		return Region{}, 0, fault.New(fault.Invalid, "a region has 1 to %d dimensions, not %d; give one extent for each", layout.MaxDims, len(shape))
	}
	r := Region{memory: m, dims: int8(len(shape)), class: element.Class, elementBytes: element.Bytes}
	stride := element.Bytes
	for d, extent := range slices.Backward(shape) {
		if extent < 0 {
			return Region{}, 0, fault.New(fault.Invalid, "shape %v has a negative extent; extents start at 0", shape)
		}
		r.shape[d], r.strides[d] = int64(extent), stride
		var fits bool
		if stride, fits = layout.Multiply(stride, max(int64(extent), 1)); !fits {
			return Region{}, 0, fault.New(fault.Invalid, "shape %v of %d B elements overflows 64 bits; check its extents", shape, element.Bytes)
		}
	}
	return r, r.Bytes(), nil
}

// Memory returns where the region lies.
func (r Region) Memory() Memory { return r.memory }

// Shape returns the extent of each dimension.
func (r Region) Shape() []int {
	shape := make([]int, r.dims)
	for d := range shape {
		shape[d] = int(r.shape[d])
	}
	return shape
}

// ElementBytes returns the size of one element.
func (r Region) ElementBytes() int { return int(r.elementBytes) }

// Bytes returns the size of all the region's elements together.
func (r Region) Bytes() int64 {
	bytes := r.elementBytes
	for _, extent := range r.shape[:r.dims] {
		bytes *= extent
	}
	return bytes
}

// String gives the shape and the place, as in "30x30 x 8 B on rank 0 gpu0".
func (r Region) String() string {
	if r.dims == 0 {
		return "the zero Region"
	}
	extents := make([]string, r.dims)
	for d := range extents {
		extents[d] = strconv.FormatInt(r.shape[d], 10)
	}
	return fmt.Sprintf("%s x %d B on %v", strings.Join(extents, "x"), r.elementBytes, r.memory)
}
