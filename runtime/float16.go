package runtime

import "github.com/sluice/sluice/internal/base/arith"

// A Float16 is an IEEE 754 half-precision number, with the layout of CUDA's __half and NumPy's float16. It has about
// three decimal digits, and its largest finite value is 65,504. The zero value is +0.
//
// It is for storing and reducing: convert it to float32 to compute with it. The operator == compares bits.
type Float16 struct{ bits arith.Float16 }

// NewFloat16 rounds a float32 or a float64 once, to the nearest Float16, with ties to even. From 65,520 up it gives
// infinity.
func NewFloat16[F ~float32 | ~float64](x F) Float16 { return Float16{arith.Float16From64(float64(x))} }

// Float16FromBits returns the Float16 that has the given encoding.
func Float16FromBits(bits uint16) Float16 { return Float16{arith.Float16(bits)} }

// Bits returns the encoding of h.
func (h Float16) Bits() uint16 { return uint16(h.bits) }

// Float32 returns the exact value of h.
func (h Float16) Float32() float32 { return h.bits.Float32() }

// String returns h in decimal, with enough digits to tell it from every other Float16.
func (h Float16) String() string { return h.bits.String() }

// A BFloat16 is the upper half of a float32, with the layout of CUDA's __nv_bfloat16. It has the range of a float32,
// and about two decimal digits. It is used like a [Float16].
type BFloat16 struct{ bits arith.BFloat16 }

// NewBFloat16 rounds a float32 or a float64 once, to the nearest BFloat16, with ties to even.
func NewBFloat16[F ~float32 | ~float64](x F) BFloat16 {
	return BFloat16{arith.BFloat16From64(float64(x))}
}

// BFloat16FromBits returns the BFloat16 that has the given encoding.
func BFloat16FromBits(bits uint16) BFloat16 { return BFloat16{arith.BFloat16(bits)} }

// Bits returns the encoding of h.
func (h BFloat16) Bits() uint16 { return uint16(h.bits) }

// Float32 returns the exact value of h.
func (h BFloat16) Float32() float32 { return h.bits.Float32() }

// String returns h in decimal, with enough digits to tell it from every other BFloat16.
func (h BFloat16) String() string { return h.bits.String() }
