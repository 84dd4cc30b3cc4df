package region

import (
	"cmp"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
)

// Strided is like New, for an array whose dimensions have the given strides in bytes. Nil strides mean row-major order.
// The size that it returns reaches from the array's first byte to its last.
func Strided(place Place, element arith.Element, shape, strides []int) (Region, int64, *fault.Error) {
	r, bytes, err := New(place, element, shape)
	switch {
	case err != nil || strides == nil:
		return r, bytes, err
	case len(strides) != len(shape):
		return Region{}, 0, fault.New(fault.Invalid, "got %d strides for the shape %v; give one for each dimension", len(strides), shape)
	case bytes == 0:
		return r, 0, nil
	}
	for d, stride := range strides {
		// The stride of a dimension with one entry means nothing, and array libraries put anything there.
		if shape[d] > 1 {
			r.Strides[d] = int64(stride)
		}
	}
	if !r.WellFormed() {
		return Region{}, 0, fault.New(fault.Invalid, "the shape %v of %d B elements cannot have the strides %v; "+
			"each must be positive, and step over all that the smaller ones reach", shape, element.Bytes, strides)
	}
	return r, r.Span(), nil
}

// WellFormed reports whether r describes an array in which no two elements share a byte, with no overflow. The other
// methods assume that, so check a region that did not come from this package.
func (r *Region) WellFormed() bool {
	if r.Dims < 1 || r.Dims > MaxDims || r.ElementBytes < 1 || r.Offset < 0 || r.Place.GPU < Host {
		return false
	}
	bytes := r.ElementBytes
	for d := range MaxDims {
		count := r.Shape[d]
		if d >= int(r.Dims) {
			if count != 0 {
				return false
			}
			continue
		}
		var fits bool
		bytes, fits = Multiply(bytes, max(count, 1))
		if !fits || count < 0 || r.Strides[d] < 1 {
			return false
		}
	}
	// Most regions are in row-major order, and need no sorting. C checks both regions of every copy.
	order := [MaxDims]uint8{3, 2, 1, 0}
	if r.nestsIn(&order) {
		return true
	}
	slices.SortFunc(order[:], func(a, b uint8) int { return cmp.Compare(r.Strides[a], r.Strides[b]) })
	return r.nestsIn(&order)
}

// nestsIn reports whether each dimension steps over all that come before it in the order, and the last byte has an offset.
func (r *Region) nestsIn(order *[MaxDims]uint8) bool {
	span := r.ElementBytes
	for _, d := range order {
		if r.Shape[d] <= 1 {
			continue
		}
		extent, fits := Multiply(r.Shape[d]-1, r.Strides[d])
		if !fits || r.Strides[d] < span || extent > math.MaxInt64-span {
			return false
		}
		span += extent
	}
	return span <= math.MaxInt64-r.Offset
}

// Span returns the distance from the region's first byte to the end of its last, or 0 if it is empty.
func (r *Region) Span() int64 {
	span := r.ElementBytes
	for d, count := range r.Shape[:r.Dims] {
		if count == 0 {
			return 0
		}
		span += (count - 1) * r.Strides[d]
	}
	return span
}

// View returns any array that lies within r's span, and starts offset bytes after r's first element.
func (r *Region) View(offset int64, element arith.Element, shape, strides []int) (Region, *fault.Error) {
	if err := r.CheckUsable(); err != nil {
		return Region{}, err
	}
	view, span, err := Strided(r.Place, element, shape, strides)
	if err != nil {
		return Region{}, err
	}
	if offset < 0 || span > r.Span()-offset {
		return Region{}, fault.New(fault.Invalid, "the view reaches over %d B from offset %d, but %v has %d B from its first to its last; keep it within them",
			span, offset, *r, r.Span())
	}
	view.Handle, view.Offset = r.Handle, r.Offset+offset
	return view, nil
}

// Transpose returns r with its dimensions in another order: dimension d of the result is dimension order[d] of r. With
// no order it reverses them.
func (r *Region) Transpose(order []int) (Region, *fault.Error) {
	t := *r
	if err := r.CheckUsable(); err != nil {
		return Region{}, err.In("Transpose")
	}
	if len(order) == 0 {
		slices.Reverse(t.Shape[:t.Dims])
		slices.Reverse(t.Strides[:t.Dims])
		return t, nil
	}
	for d := range int(r.Dims) {
		if len(order) != int(r.Dims) || !slices.Contains(order, d) {
			return Region{}, fault.New(fault.Invalid, "Transpose of %v: the order is %v; name each dimension from 0 to %d once", *r, order, r.Dims-1)
		}
	}
	for d, from := range order {
		t.Shape[d], t.Strides[d] = r.Shape[from], r.Strides[from]
	}
	return t, nil
}
