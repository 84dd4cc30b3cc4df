package dma

import "github.com/sluice/sluice/internal/base/fault"

// Rows returns the rows of r from lo up to, but not including, hi, as r[lo:hi] would of a slice. Row i is all the
// elements whose first index is i. The result shares r's memory, and its rows are numbered from 0.
//
// Rows returns no error, so that it can be used as an argument. If the bounds are out of order or out of range, it
// returns a region of no rows that every call refuses, with a runtime.ErrInvalid that shows the bounds.
func (r Region) Rows(lo, hi int) Region { return r.Range(0, lo, hi) }

// Range is like [Region.Rows], for any dimension. So grid.Range(1, lo, hi) is some columns of a 2-dimensional grid.
func (r Region) Range(dim, lo, hi int) Region {
	r.region.KeepRange(int64(dim), int64(lo), int64(hi))
	return r
}

// Sub returns the rectangle of r whose index in each dimension d is at least
// lo[d] and less than hi[d]. It shares r's memory, and its indices start at 0.
func (r Region) Sub(lo, hi []int) (Region, error) {
	whole, sub := &r.region, r.region
	if err := whole.CheckUsable(); err != nil {
		return Region{}, err.In("Sub")
	}
	if len(lo) != int(whole.Dims) || len(hi) != int(whole.Dims) {
		return Region{}, fault.New(fault.Invalid, "Sub of %v: got %d lower and %d upper bounds; give one of each for its %d dimensions",
			r, len(lo), len(hi), whole.Dims)
	}
	for d := range lo {
		if lo[d] < 0 || lo[d] > hi[d] || int64(hi[d]) > whole.Shape[d] {
			return Region{}, fault.New(fault.Invalid, "Sub of %v: dimension %d has bounds [%d, %d); they must be in order and within [0, %d]",
				r, d, lo[d], hi[d], whole.Shape[d])
		}
		sub.Shape[d] = int64(hi[d] - lo[d])
		sub.Offset += int64(lo[d]) * whole.Strides[d]
	}
	return Region{sub}, nil
}

// Transpose returns r with its dimensions in another order: dimension d of the result is dimension order[d] of r. With
// no order it reverses them. The result shares r's memory, and no element moves until you copy from it or to it.
func (r Region) Transpose(order ...int) (Region, error) {
	t, err := r.region.Transpose(order)
	if err != nil {
		return Region{}, err
	}
	return Region{t}, nil
}
