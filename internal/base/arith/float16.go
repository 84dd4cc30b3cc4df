package arith

import (
	"math"
	"strconv"
)

// A Float16 holds the bits of an IEEE 754 binary16 number: a sign, 5 bits of exponent and 10 of fraction.
type Float16 uint16

// A BFloat16 holds the upper half of a float32: a sign, 8 bits of exponent and 7 of fraction.
type BFloat16 uint16

const (
	sign32, infinity32 = 0x8000_0000, 0x7f80_0000
	sign16, infinity16 = 0x8000, 0x7c00
	// extraBits is how much longer the fraction of a float32 is than that of a Float16.
	extraBits = 13
	// rebias is the difference between the exponents' biases, as bits of a float32.
	rebias = (127 - 15) << 23
	// These are 2^-14 and 2^16, the ends of the range of a normal Float16, as bits of a float32.
	smallestNormal16, beyondLargest16 = (127 - 14) << 23, (127 + 16) << 23
)

// shiftRounded returns bits>>n, rounded to nearest and ties to even. A carry out of a fraction raises the exponent, and
// turns the largest number into infinity.
func shiftRounded(bits uint32, n uint) uint32 { return (bits + 1<<(n-1) - 1 + bits>>n&1) >> n }

// Float16From32 rounds to nearest, ties to even. A NaN becomes quiet, and keeps its sign and the top of its payload.
func Float16From32(x float32) Float16 {
	sign, magnitude := Float16(math.Float32bits(x)>>16)&sign16, math.Float32bits(x)&^sign32
	switch {
	case magnitude < smallestNormal16:
		// The last bit of 0.5 is worth 2^-24, like that of a subnormal Float16, so the addition does the rounding.
		return sign | Float16(math.Float32bits(math.Float32frombits(magnitude)+0.5))
	case magnitude < beyondLargest16:
		return sign | Float16(shiftRounded(magnitude-rebias, extraBits))
	case magnitude <= infinity32:
		return sign | infinity16
	}
	const quietNaN = infinity16 | 0x200
	return sign | quietNaN | Float16(magnitude>>extraBits)&^sign16
}

// BFloat16From32 rounds as Float16From32 does.
func BFloat16From32(x float32) BFloat16 {
	bits := math.Float32bits(x)
	if bits&^sign32 > infinity32 {
		const quiet = 0x40
		return BFloat16(bits>>16) | quiet
	}
	return BFloat16(shiftRounded(bits, 16))
}

// Float16From64 rounds once, to nearest and ties to even.
func Float16From64(x float64) Float16 { return Float16From32(roundToOdd(x)) }

// BFloat16From64 rounds once, to nearest and ties to even.
func BFloat16From64(x float64) BFloat16 { return BFloat16From32(roundToOdd(x)) }

// roundToOdd truncates x, and sets the last bit if anything was lost. Rounding to nearest instead could land on a tie
// between two 16-bit floats that x itself is not on.
func roundToOdd(x float64) float32 {
	nearest := float32(x)
	switch exact, rounded := math.Abs(x), math.Abs(float64(nearest)); {
	case rounded > exact:
		return math.Float32frombits((math.Float32bits(nearest) - 1) | 1)
	case rounded < exact:
		return math.Float32frombits(math.Float32bits(nearest) | 1)
	}
	return nearest
}

// Float32 is exact.
func (h Float16) Float32() float32 {
	magnitude := uint32(h &^ sign16)
	bits := magnitude<<extraBits + rebias
	if magnitude >= infinity16 {
		bits |= infinity32
	} else if magnitude < 1<<10 {
		bits = math.Float32bits(float32(magnitude) * 0x1p-24)
	}
	return math.Float32frombits(uint32(h&sign16)<<16 | bits)
}

// Float32 is exact.
func (h BFloat16) Float32() float32 { return math.Float32frombits(uint32(h) << 16) }

func (h Float16) String() string  { return shortest(h, float64(h.Float32()), Float16From64) }
func (h BFloat16) String() string { return shortest(h, float64(h.Float32()), BFloat16From64) }

// shortest formats x, the value of h, rounded to the fewest digits that still convert to h. It keeps every digit of an
// integer that is printed without an exponent, so that 65504 does not read as 65500.
func shortest[T Float16 | BFloat16](h T, x float64, convert func(float64) T) string {
	const mostDigits, firstWithExponent = 5, 1e6
	if x != math.Trunc(x) || math.Abs(x) >= firstWithExponent {
		for digits := 1; digits <= mostDigits; digits++ {
			rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', digits, 64), 64)
			if convert(rounded) == h {
				return strconv.FormatFloat(rounded, 'g', -1, 64)
			}
		}
	}
	return strconv.FormatFloat(x, 'g', -1, 64)
}
