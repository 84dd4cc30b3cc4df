package region

import (
	"fmt"

	"github.com/sluice/sluice/internal/base/fault"
)

// A view with bad bounds must carry its own error, since a region holds no pointers. Such a view has the zero Handle,
// so that no path can reach memory through it, and no rows. Its Offset is badRangeOffset, and its Strides hold the
// dimension, the two bounds and the extent that they should have been within.
const badRangeOffset = -1

// KeepRange narrows one dimension of r to the indices from lo up to hi. Bad arguments make r unusable, and an unusable
// region stays as it is.
func (r *Region) KeepRange(dim, lo, hi int64) {
	extent := int64(-1)
	if dim >= 0 && dim < int64(r.Dims) {
		extent = r.Shape[dim]
	}
	switch {
	case r.Handle.Generation == 0:
	case lo < 0 || lo > hi || hi > extent:
		r.Handle, r.Offset, r.Shape[0], r.Strides = Handle{}, badRangeOffset, 0, [MaxDims]int64{dim, lo, hi, extent}
	default:
		r.Offset, r.Shape[dim] = r.Offset+lo*r.Strides[dim], hi-lo
	}
}

// CheckUsable returns an error if r is the zero Region, or a view with bad bounds.
func (r *Region) CheckUsable() *fault.Error {
	if r.Handle.Generation != 0 {
		return nil
	}
	return r.whyUnusable()
}

func (r *Region) whyUnusable() *fault.Error {
	switch extent := r.Strides[3]; {
	case !r.hasBadRange():
		return ErrZero
	case extent < 0:
		return fault.New(fault.Invalid, "the region is %s; the dimension must be from 0 to %d", r.describeBadRange(), r.Dims-1)
	default:
		return fault.New(fault.Invalid, "the region is %s; the bounds must be in order and within [0, %d]", r.describeBadRange(), extent)
	}
}

func (r *Region) hasBadRange() bool { return r.Handle.Generation == 0 && r.Offset == badRangeOffset }

func (r *Region) describeBadRange() string {
	return fmt.Sprintf("the invalid range [%d, %d) in dimension %d of a region on %v", r.Strides[1], r.Strides[2], r.Strides[0], r.Place)
}
