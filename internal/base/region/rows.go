package region

import (
	"fmt"

	"github.com/sluice/sluice/internal/base/fault"
)

// A view with bad bounds must carry its own error, since a region holds no pointers. Such a view has the zero Handle,
// so that no path can reach memory through it. It has no rows, and its Strides hold the two bounds and the number of
// rows that there were.

// KeepRows narrows r to its rows from lo up to hi. Bad bounds make r unusable, and an unusable region stays as it is.
func (r *Region) KeepRows(lo, hi int64) {
	switch rows := r.Shape[0]; {
	case r.Handle.Generation == 0:
	case lo < 0 || lo > hi || hi > rows:
		r.Handle, r.Offset, r.Shape[0], r.Strides = Handle{}, 0, 0, [MaxDims]int64{lo, hi, rows}
	default:
		r.Offset, r.Shape[0] = r.Offset+lo*r.Strides[0], hi-lo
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
	if !r.hasBadRows() {
		return ErrZero
	}
	return fault.New(fault.Invalid, "the region is %s; the bounds must be in order and within [0, %d]", r.describeBadRows(), r.Strides[2])
}

func (r *Region) hasBadRows() bool {
	lo, hi, rows := r.Strides[0], r.Strides[1], r.Strides[2]
	return r.Handle.Generation == 0 && r.Shape[0] == 0 && (lo < 0 || lo > hi || hi > rows)
}

func (r *Region) describeBadRows() string {
	return fmt.Sprintf("Rows(%d, %d) of a region on %v whose first extent is %d", r.Strides[0], r.Strides[1], r.Place, r.Strides[2])
}
