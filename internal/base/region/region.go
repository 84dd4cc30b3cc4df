// Package region describes arrays in the memories of a job. The public types of package dma wrap its types, and the DMA
// engine uses them directly: Region (region.go), its views (range.go, view.go, overlap.go) and its bytes (encoding.go), Place
// and Handle (place.go), and Path (path.go).
package region

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
)

// MaxDims is the most dimensions that a region can have.
const MaxDims = 4

// A Dim is one dimension of an array: Count entries that start Stride bytes apart.
type Dim struct{ Count, Stride int64 }

// Multiply returns a×b, and reports whether both are non-negative and the product fits.
func Multiply(a, b int64) (int64, bool) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	return int64(low), a >= 0 && b >= 0 && high == 0 && low <= math.MaxInt64
}

// A Region is an array of 1 to MaxDims dimensions in some rank's memory, or a view of one.
// It holds no pointers, so that it can be sent to another rank.
type Region struct {
	Place  Place
	Handle Handle
	Dims   int8
	Domain arith.Domain
	Class  arith.Class
	// Offset and Strides are in bytes.
	Offset, ElementBytes int64
	Shape, Strides       [MaxDims]int64
}

// New returns the region of a whole array, and its size in bytes. The caller sets its handle.
func New(place Place, element arith.Element, shape []int) (Region, int64, *fault.Error) {
	if len(shape) < 1 || len(shape) > MaxDims {
		return Region{}, 0, fault.New(fault.Invalid, "a region has 1 to %d dimensions, not %d; give one extent for each", MaxDims, len(shape))
	}
	r := Region{Place: place, Dims: int8(len(shape)), Domain: element.Domain, Class: element.Class, ElementBytes: element.Bytes}
	stride := element.Bytes
	for d, extent := range slices.Backward(shape) {
		if extent < 0 {
			return Region{}, 0, fault.New(fault.Invalid, "shape %v has a negative extent; extents start at 0", shape)
		}
		r.Shape[d], r.Strides[d] = int64(extent), stride
		var fits bool
		stride, fits = Multiply(stride, max(int64(extent), 1))
		if !fits {
			return Region{}, 0, fault.New(fault.Invalid, "shape %v of %d B elements overflows 64 bits; check its extents", shape, element.Bytes)
		}
	}
	return r, r.Bytes(), nil
}

// Rank returns the rank that owns the region.
func (r *Region) Rank() int { return int(r.Place.Rank) }

// Extents returns the extent of each dimension.
func (r *Region) Extents() []int {
	extents := make([]int, r.Dims)
	for d := range extents {
		extents[d] = int(r.Shape[d])
	}
	return extents
}

// Bytes returns the size of all the region's elements together.
func (r *Region) Bytes() int64 {
	bytes := r.ElementBytes
	for _, extent := range r.Shape[:r.Dims] {
		bytes *= extent
	}
	return bytes
}

// String gives the shape and the place, as in "30x30 x 8 B on rank 0 gpu0".
func (r Region) String() string {
	if r.Dims == 0 {
		return "the zero Region"
	}
	if r.hasBadRange() {
		return r.describeBadRange()
	}
	extents := make([]string, r.Dims)
	for d := range extents {
		extents[d] = strconv.FormatInt(r.Shape[d], 10)
	}
	return fmt.Sprintf("%s x %d B on %v", strings.Join(extents, "x"), r.ElementBytes, r.Place)
}

// Field returns a view of one field of each element of r. The field lies at an offset within the element.
func (r *Region) Field(offset int64, field arith.Element) Region {
	view := *r
	view.Offset, view.ElementBytes, view.Class, view.Domain = r.Offset+offset, field.Bytes, field.Class, field.Domain
	return view
}

// SameShape reports whether two regions have the same extents from dimension first on, ignoring extents of 1.
func (r *Region) SameShape(other *Region, first int32) bool {
	if r.Shape == other.Shape && r.Dims == other.Dims {
		return true
	}
	a, b := r.Shape, other.Shape
	unit := func(extent int64) bool { return extent == 1 }
	return slices.Equal(slices.DeleteFunc(a[first:r.Dims], unit), slices.DeleteFunc(b[first:other.Dims], unit))
}
