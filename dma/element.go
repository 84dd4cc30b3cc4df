package dma

import (
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/mem"
	"github.com/sluice/sluice/internal/wiring"
)

// These checks keep the numbers in a region from being read as those of another type.

const reinterpret = "or runtime.Reinterpret if you mean the same bytes"

func (r *Region) element() arith.Element { return arith.Element{Bytes: r.elementBytes, Class: r.class} }

// CheckType refuses a type that is not that of r's elements. It is wiring for package runtime.
func CheckType(_ wiring.Token, r *Region, t arith.Element) *fault.Error { return r.checkType(t) }

func (r *Region) checkType(t arith.Element) *fault.Error {
	switch {
	case r.dims == 0:
		return mem.ErrZeroRegion
	case r.elementBytes != t.Bytes:
		return fault.New(fault.Invalid, "the type has %d B, but the region is %v; use the type that it was allocated with", t.Bytes, *r)
	case !r.class.Agrees(t.Class):
		return fault.New(fault.Invalid, "%v holds %v, but the type is for %s; use the type that it was allocated with, "+reinterpret,
			*r, r.class, t.Class.Unlike(r.class))
	}
	return nil
}

// checkValue checks the value of a fill. An integer whose top bit is clear is the same number
// with and without a sign, so the constant 1, an int, can fill a region of uint64.
func (r *Region) checkValue(value []byte, class arith.Class) *fault.Error {
	t := arith.Element{Bytes: int64(len(value)), Class: class}
	if t.IsInteger() && r.element().IsInteger() && value[len(value)-1] < 0x80 {
		t.Class = r.class
	}
	if !r.class.Agrees(t.Class) {
		return fault.New(fault.Invalid, "%v holds %v, but the fill is with %s; use the type that it was allocated with, "+
			"and convert a constant, as in float64(1)", *r, r.class, t.Class.Unlike(r.class))
	}
	return r.checkType(t)
}

// checkSameElements checks the elements at the two ends of a copy.
func checkSameElements(dst, src *Region) *fault.Error {
	switch {
	case dst.elementBytes != src.elementBytes:
		return fault.New(fault.Invalid, "the source is %v but the destination is %v; their element sizes must match, since a copy converts nothing", *src, *dst)
	case !dst.class.Agrees(src.class):
		return fault.New(fault.Invalid, "the source, %v, holds %v, but the destination, %v, holds %s; a copy converts nothing, so use regions of one type, "+reinterpret,
			*src, src.class, *dst, dst.class.Unlike(src.class))
	}
	return nil
}

// isIndex reports whether a region can list the rows of a gather or a scatter.
func (r *Region) isIndex() bool {
	return r.dims == 1 && (r.elementBytes == 4 || r.elementBytes == 8) && (r.class == arith.Raw || r.element().IsInteger())
}
