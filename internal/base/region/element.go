package region

import (
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
)

// These checks keep the numbers in a region from being read as those of another type.

const reinterpret = "or view it as the other type (runtime.Reinterpret in Go) if you mean the same bytes"

// Element describes the type of r's elements.
func (r *Region) Element() arith.Element {
	return arith.Element{Bytes: r.ElementBytes, Class: r.Class, Domain: r.Domain}
}

// CheckType returns an error unless t is the type of r's elements.
func (r *Region) CheckType(t arith.Element) *fault.Error {
	switch {
	case r.Handle.Generation == 0:
		return r.whyUnusable()
	case r.ElementBytes != t.Bytes:
		return fault.New(fault.Invalid, "the type has %d B, but the region is %v; use the type that it was allocated with", t.Bytes, *r)
	case !r.Class.Agrees(t.Class):
		return fault.New(fault.Invalid, "%v holds %v, but the type is for %s; use the type that it was allocated with, "+reinterpret,
			*r, r.Class, t.Class.Unlike(r.Class))
	}
	return nil
}

// CheckValue checks the value of a fill. An integer whose top bit is clear is the same number
// with and without a sign, so the constant 1, an int, can fill a region of uint64.
func (r *Region) CheckValue(value []byte, class arith.Class) *fault.Error {
	t := arith.Element{Bytes: int64(len(value)), Class: class}
	if t.IsInteger() && r.Element().IsInteger() && value[len(value)-1] < 0x80 {
		t.Class = r.Class
	}
	if !r.Class.Agrees(t.Class) {
		return fault.New(fault.Invalid, "%v holds %v, but the fill is with %s; use the type that it was allocated with, "+
			"and convert a constant, as in float64(1)", *r, r.Class, t.Class.Unlike(r.Class))
	}
	return r.CheckType(t)
}

// CheckSameElements returns an error unless the two ends of a copy have elements of the same type.
func CheckSameElements(dst, src *Region) *fault.Error {
	switch {
	case dst.ElementBytes != src.ElementBytes:
		return fault.New(fault.Invalid, "the source is %v but the destination is %v; their element sizes must match, since a copy converts nothing", *src, *dst)
	case !dst.Class.Agrees(src.Class):
		return fault.New(fault.Invalid, "the source, %v, holds %v, but the destination, %v, holds %s; a copy converts nothing, so use regions of one type, "+reinterpret,
			*src, src.Class, *dst, dst.Class.Unlike(src.Class))
	}
	return nil
}

// IsIndex reports whether a region can list the rows of a gather or a scatter.
func (r *Region) IsIndex() bool {
	return r.Dims == 1 && (r.ElementBytes == 4 || r.ElementBytes == 8) && (r.Class == arith.Raw || r.Element().IsInteger())
}
