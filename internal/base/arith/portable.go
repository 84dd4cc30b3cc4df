package arith

import (
	"math"
	"unsafe"
)

// These loops define the kernels' results. They also do what is left after the last whole vector.

type integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

type float interface{ float32 | float64 }

func view[T any](b []byte) []T {
	var zero T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(zero)))
}

// views returns three slices whose lengths the compiler knows to be equal, so that loops check no bounds.
func views[T any](dst, a, b []byte) (d, x, y []T) {
	y = view[T](b)
	return view[T](dst)[:len(y)], view[T](a)[:len(y)], y
}

func combineIntegers[T integer](o Operator, dst, a, b []byte) {
	switch d, x, y := views[T](dst, a, b); o {
	case Sum:
		for i := range d {
			d[i] = x[i] + y[i]
		}
	case Product:
		for i := range d {
			d[i] = x[i] * y[i]
		}
	case Min:
		for i := range d {
			d[i] = min(x[i], y[i])
		}
	case Max:
		for i := range d {
			d[i] = max(x[i], y[i])
		}
	case And:
		for i := range d {
			d[i] = x[i] & y[i]
		}
	case Or:
		for i := range d {
			d[i] = x[i] | y[i]
		}
	case Xor:
		for i := range d {
			d[i] = x[i] ^ y[i]
		}
	}
}

// scaleIntegers divides in the type Wide, since the denominator may not fit T.
func scaleIntegers[T integer, Wide int64 | uint64](values []byte, _, denominator int) {
	v := view[T](values)
	for i := range v {
		v[i] = T(Wide(v[i]) / Wide(denominator))
	}
}

// canonical returns x, or the NaN that has all its bits set if x is a NaN.
func canonical[T float](x T) T {
	if x != x { //nolint:gocritic // Only a NaN differs from itself.
		ones := uint64(math.MaxUint64)
		return *(*T)(unsafe.Pointer(&ones))
	}
	return x
}

func combineFloats[T float](o Operator, dst, a, b []byte) {
	switch d, x, y := views[T](dst, a, b); o {
	case Sum:
		for i := range d {
			d[i] = canonical(x[i] + y[i])
		}
	case Product:
		for i := range d {
			d[i] = canonical(x[i] * y[i])
		}
	case Min:
		for i := range d {
			d[i] = canonical(min(x[i], y[i]))
		}
	case Max:
		for i := range d {
			d[i] = canonical(max(x[i], y[i]))
		}
	}
}

func scaleFloats[T float](values []byte, _, denominator int) {
	v := view[T](values)
	for i := range v {
		v[i] = canonical(v[i] / T(denominator))
	}
}

// combineComplex multiplies in float64, as Go does. Converting each product keeps the compiler from fusing it with the
// addition, which it would do on some processors only.
func combineComplex[Part float](o Operator, dst, a, b []byte) {
	if o == Sum {
		combineFloats[Part](o, dst, a, b)
		return
	}
	d, x, y := views[[2]Part](dst, a, b)
	for i := range d {
		xr, xi, yr, yi := float64(x[i][0]), float64(x[i][1]), float64(y[i][0]), float64(y[i][1])
		d[i][0] = canonical(Part(float64(xr*yr) - float64(xi*yi)))
		d[i][1] = canonical(Part(float64(xr*yi) + float64(xi*yr)))
	}
}

// The 16-bit floats are computed in float32 and then rounded again. That equals rounding the exact result once, because
// float32 has at least two bits more than twice their precision.

func combine32(o Operator, x, y float32) float32 {
	switch o {
	case Sum:
		return x + y
	case Product:
		return x * y
	case Min:
		return min(x, y)
	case Max:
		return max(x, y)
	}
	return (x + y) / 2
}

func combineFloat16(o Operator, dst, a, b []byte) {
	d, x, y := views[Float16](dst, a, b)
	for i := range d {
		d[i] = Float16From32(canonical(combine32(o, x[i].Float32(), y[i].Float32())))
	}
}

func combineBFloat16(o Operator, dst, a, b []byte) {
	d, x, y := views[BFloat16](dst, a, b)
	for i := range d {
		d[i] = BFloat16From32(canonical(combine32(o, x[i].Float32(), y[i].Float32())))
	}
}

func scaleFloat16(values []byte, numerator, denominator int) {
	v, divisor := view[Float16](values), float32(denominator)/float32(numerator)
	for i := range v {
		v[i] = Float16From32(canonical(v[i].Float32() / divisor))
	}
}

func scaleBFloat16(values []byte, _, denominator int) {
	v := view[BFloat16](values)
	for i := range v {
		v[i] = BFloat16From32(canonical(v[i].Float32() / float32(denominator)))
	}
}
