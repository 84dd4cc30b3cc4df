package binding

// #include "thread.h"
import "C"

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
)

// usableRegion is like region, for a call that has no engine to refuse the zero Region.
func (c *call) usableRegion(r *region.Region, encoded *C.sluice_region) {
	c.region(r, encoded, "region")
	c.fail(r.CheckUsable())
}

//export goDescribe
func goDescribe(t *C.threadState, encoded *C.sluice_region, info *C.sluice_region_info) C.sluice_code {
	c := newCall(t)
	var r region.Region
	c.usableRegion(&r, encoded)
	need(&c, info, "info")
	if c.err != nil {
		return c.refused()
	}
	*info = C.sluice_region_info{
		rank: C.int(r.Place.Rank), gpu: C.int(r.Place.GPU), dims: C.int(r.Dims), _type: typeOf(r.Element()), element_bytes: C.int64_t(r.ElementBytes),
		id: C.uint64_t(r.Handle.Slot)<<32 | C.uint64_t(r.Handle.Generation),
	}
	for d := range r.Dims {
		info.shape[d], info.strides[d] = C.int64_t(r.Shape[d]), C.int64_t(r.Strides[d])
	}
	return C.SLUICE_OK
}

//export goRange
func goRange(t *C.threadState, encoded *C.sluice_region, dim C.int, lo, hi C.int64_t, to *C.sluice_region) C.sluice_code {
	c := newCall(t)
	var r region.Region
	c.usableRegion(&r, encoded)
	need(&c, to, "view")
	if c.err != nil {
		return c.refused()
	}
	r.KeepRange(int64(dim), int64(lo), int64(hi))
	return c.putView(to, &r, r.CheckUsable())
}

//export goTranspose
func goTranspose(t *C.threadState, encoded *C.sluice_region, order *C.int, to *C.sluice_region) C.sluice_code {
	c := newCall(t)
	var r region.Region
	c.usableRegion(&r, encoded)
	need(&c, to, "view")
	if c.err != nil {
		return c.refused()
	}
	var dims []int
	if order != nil {
		dims = integers(&c, order, C.size_t(r.Dims), "order")
	}
	view, err := r.Transpose(dims)
	return c.putView(to, &view, err)
}

//export goView
func goView(t *C.threadState, encoded *C.sluice_region, offset C.int64_t, kind C.sluice_type, dims C.int, shape, strides *C.int64_t,
	to *C.sluice_region) C.sluice_code {
	c := newCall(t)
	var r region.Region
	c.usableRegion(&r, encoded)
	element := c.element(kind)
	extents, steps := c.dimensions(dims, shape, strides)
	need(&c, to, "view")
	if c.err != nil {
		return c.refused()
	}
	view, err := r.View(int64(offset), element, extents, steps)
	return c.putView(to, &view, err)
}

// putView ends a call that returns a view. A view that failed is stored too, as a region that every call refuses, so
// that a program which ignores the error cannot use the whole region in its place.
func (c *call) putView(to *C.sluice_region, view *region.Region, err *fault.Error) C.sluice_code {
	c.putRegion(to, view)
	return c.check(err)
}
