package dma

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/layout"
	"github.com/sluice/sluice/internal/mem"
	"github.com/sluice/sluice/internal/wiring"
)

// Sub returns the rectangle of r whose index in each dimension d is at least
// lo[d] and less than hi[d]. It shares r's memory, and its indices start at 0.
func (r Region) Sub(lo, hi []int) (Region, error) {
	if r.dims == 0 {
		return Region{}, mem.ErrZeroRegion.In("Sub")
	}
	if len(lo) != int(r.dims) || len(hi) != int(r.dims) {
		return Region{}, fault.New(fault.Invalid, "Sub of %v: got %d lower and %d upper bounds; give one of each for its %d dimensions",
			r, len(lo), len(hi), r.dims)
	}
	sub := r
	for d := range lo {
		if lo[d] < 0 || lo[d] > hi[d] || int64(hi[d]) > r.shape[d] {
			return Region{}, fault.New(fault.Invalid, "Sub of %v: dimension %d has bounds [%d, %d); they must be in order and within [0, %d]",
				r, d, lo[d], hi[d], r.shape[d])
		}
		sub.shape[d] = int64(hi[d] - lo[d])
		sub.offset += int64(lo[d]) * r.strides[d]
	}
	return sub, nil
}

// Transpose returns r with its dimensions in another order: dimension d of the
// result is dimension order[d] of r. With no order it reverses them. The result
// shares r's memory; copying from it or to it is what moves the elements.
func (r Region) Transpose(order ...int) (Region, error) {
	if r.dims == 0 {
		return Region{}, mem.ErrZeroRegion.In("Transpose")
	}
	t := r
	if len(order) == 0 {
		slices.Reverse(t.shape[:t.dims])
		slices.Reverse(t.strides[:t.dims])
		return t, nil
	}
	for d := range int(r.dims) {
		if len(order) != int(r.dims) || !slices.Contains(order, d) {
			return Region{}, fault.New(fault.Invalid, "Transpose of %v: the order is %v; name each dimension from 0 to %d once", r, order, r.dims-1)
		}
	}
	for d, from := range order[:r.dims] {
		t.shape[d], t.strides[d] = r.shape[from], r.strides[from]
	}
	return t, nil
}

// Field returns the same bytes of each element of r, taken as a type. It is wiring for
// runtime.Field and runtime.Reinterpret.
func Field(_ wiring.Token, r Region, offset int64, field arith.Element) Region {
	r.offset, r.elementBytes, r.class = r.offset+offset, field.Bytes, field.Class
	return r
}

// congruent reports whether two regions have the same shape, leaving out
// dimensions of one element, and those before the first.
func (r *Region) congruent(other *Region, first int32) bool {
	if r.shape == other.shape && r.dims == other.dims {
		return true
	}
	a, b := r.shape, other.shape
	unit := func(extent int64) bool { return extent == 1 }
	return slices.Equal(slices.DeleteFunc(a[first:r.dims], unit), slices.DeleteFunc(b[first:other.dims], unit))
}

// overlaps reports whether two regions share a byte.
func (r *Region) overlaps(other *Region) bool {
	if r.handle != other.handle || r.memory != other.memory || r.Bytes() == 0 || other.Bytes() == 0 {
		return false
	}
	// Views of one allocation have its strides, which give their corners.
	a, b := r.offset, other.offset
	ours, theirs := r.untransposed(), other.untransposed()
	for d, dim := range ours[:r.dims] {
		if max(a/dim.Stride, b/dim.Stride) >= min(a/dim.Stride+dim.Count, b/dim.Stride+theirs[d].Count) {
			return false
		}
		a, b = a%dim.Stride, b%dim.Stride
	}
	return max(a, b) < min(a+r.elementBytes, b+other.elementBytes)
}

// untransposed returns the dimensions in the order of the allocation. Of several
// with the same stride, only the first can have more than one element.
func (r *Region) untransposed() (dims [layout.MaxDims]layout.Dim) {
	for d := range r.dims {
		dims[d] = layout.Dim{Count: r.shape[d], Stride: r.strides[d]}
	}
	slices.SortFunc(dims[:r.dims], func(a, b layout.Dim) int {
		return cmp.Or(cmp.Compare(b.Stride, a.Stride), cmp.Compare(b.Count, a.Count))
	})
	return dims
}
