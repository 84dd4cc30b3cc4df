package arith

import (
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

// A format is an oracle for a 16-bit float. It computes values from the standard's formula, and rounds by searching
// among them, so it shares no code and no method with the conversions.
type format struct {
	number numberType
	// values holds the number that each encoding stands for, from zero up. The entry of infinity is the next power of
	// two, which is what IEEE 754 rounds toward.
	values []float64

	from32 func(float32) uint16
	from64 func(float64) uint16
	to32   func(uint16) float32
	text   func(uint16) string
}

func newFormat[T interface {
	Float16 | BFloat16
	Float32() float32
	String() string
}](number numberType, fractionBits int, from32 func(float32) T, from64 func(float64) T) *format {
	f := &format{
		number: number,
		from32: func(x float32) uint16 { return uint16(from32(x)) }, from64: func(x float64) uint16 { return uint16(from64(x)) },
		to32: func(bits uint16) float32 { return T(bits).Float32() }, text: func(bits uint16) string { return T(bits).String() },
	}
	one, bias := 1<<fractionBits, 1<<(14-fractionBits)-1
	for bits := range 1<<15 - one + 1 {
		exponent, significand := bits/one, bits%one
		if exponent > 0 {
			significand += one
		}
		f.values = append(f.values, math.Ldexp(float64(significand), max(exponent, 1)-bias-fractionBits))
	}
	return f
}

func onEachFormat(t *testing.T, test func(t *testing.T, f *format)) {
	t.Run("float16", func(t *testing.T) { test(t, newFormat(typeFloat16, 10, Float16From32, Float16From64)) })
	t.Run("bfloat16", func(t *testing.T) { test(t, newFormat(typeBFloat16, 7, BFloat16From32, BFloat16From64)) })
}

func (f *format) infinity() uint16 { return uint16(len(f.values) - 1) }

func (f *format) value(bits uint16) float64 {
	sign := 1 - 2*float64(bits>>15)
	switch magnitude := bits & 0x7fff; {
	case magnitude > f.infinity():
		return math.NaN()
	case magnitude == f.infinity():
		return math.Inf(int(sign))
	default:
		return sign * f.values[magnitude]
	}
}

// round returns the encoding nearest to dividend/divisor. Each product of a midpoint and the divisor is exact.
func (f *format) round(dividend *big.Float, divisor float64) uint16 {
	magnitude := new(big.Float).Abs(dividend)
	low, high := 0, len(f.values)-1
	for low < high {
		i := (low + high) / 2
		order := magnitude.Cmp(big.NewFloat((f.values[i] + f.values[i+1]) / 2 * divisor))
		if order < 0 || order == 0 && i%2 == 0 {
			high = i
		} else {
			low = i + 1
		}
	}
	if dividend.Signbit() {
		return uint16(low) | 0x8000
	}
	return uint16(low)
}

func TestEvery16BitValueConvertsExactly(t *testing.T) {
	onEachFormat(t, func(t *testing.T, f *format) {
		for i := range 1 << 16 {
			bits := uint16(i)
			got, want := f.to32(bits), f.value(bits)
			if math.IsNaN(want) {
				quiet := bits | (f.infinity()&-f.infinity())/2
				if !math.IsNaN(float64(got)) || f.from32(got) != quiet || !math.IsNaN(f.value(f.from64(float64(got)))) {
					t.Fatalf("the NaN %#04x became %v, and then %#04x", bits, got, f.from32(got))
				}
				continue
			}
			if math.Float64bits(float64(got)) != math.Float64bits(want) || f.from32(got) != bits || f.from64(want) != bits {
				t.Fatalf("%#04x is %v, but became %v, and then %#04x and %#04x", bits, want, got, f.from32(got), f.from64(want))
			}
			if parsed, err := strconv.ParseFloat(f.text(bits), 64); err != nil || f.from64(parsed) != bits {
				t.Fatalf("%#04x is %v, but prints as %s", bits, want, f.text(bits))
			}
		}
	})
}

// The float64 on either side of a midpoint is the midpoint itself as a float32, so rounding twice would fail here.
func TestEveryMidpointRoundsToEvenAndItsNeighborsAway(t *testing.T) {
	onEachFormat(t, func(t *testing.T, f *format) {
		for below := range f.infinity() {
			for signBit, sign := range []float64{1, -1} {
				middle, beyond := sign*(f.values[below]+f.values[below+1])/2, math.Inf(int(sign))
				inner := below | uint16(signBit)<<15
				want := [...]uint16{inner, inner + inner%2, inner + 1}
				from64 := [...]uint16{f.from64(math.Nextafter(middle, 0)), f.from64(middle), f.from64(math.Nextafter(middle, beyond))}
				x := float32(middle)
				from32 := [...]uint16{f.from32(math.Nextafter32(x, 0)), f.from32(x), f.from32(math.Nextafter32(x, float32(beyond)))}
				if from64 != want || from32 != want {
					t.Fatalf("around %v: got %#04x from float64 and %#04x from float32, want %#04x", middle, from64, from32, want)
				}
			}
		}
	})
}

func TestValuesOutOfRangeAndNaNsWithALowPayload(t *testing.T) {
	onEachFormat(t, func(t *testing.T, f *format) {
		for exponent := -1074; exponent <= 1023; exponent++ {
			for _, x := range []float64{math.Ldexp(1, exponent), math.Ldexp(-1.7, exponent)} {
				if got, want := f.from64(x), f.round(big.NewFloat(x), 1); got != want {
					t.Errorf("%v: got %#04x, want %#04x", x, got, want)
				}
			}
		}
		for _, got := range []uint16{f.from32(math.Float32frombits(0x7f80_0001)), f.from64(math.Float64frombits(0xfff0_0000_0000_0001))} {
			if !math.IsNaN(f.value(got)) {
				t.Errorf("a NaN became %#04x", got)
			}
		}
	})
}

func Test16BitFloatsPrintShortly(t *testing.T) {
	var got []string
	for _, x := range []float64{0.1, 65504, 1e-7, math.Copysign(0, -1), 1e30, math.NaN()} {
		got = append(got, Float16From64(x).String(), BFloat16From64(x).String())
	}
	if want := []string{"0.1", "0.1", "65504", "65536", "1e-07", "1e-07", "-0", "-0", "+Inf", "1e+30", "NaN", "NaN"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// finite returns n random encodings of finite numbers.
func (f *format) finite(seed uint64, n int) []uint16 {
	random, all := rand.New(rand.NewPCG(seed, 0)), make([]uint16, n)
	for i := range all {
		all[i] = uint16(random.UintN(uint(f.infinity())) | random.UintN(2)<<15)
	}
	return all
}

func Test16BitArithmeticIsRoundedOnce(t *testing.T) {
	onEachFormat(t, func(t *testing.T, f *format) {
		a, b := f.finite(1, 1<<14), f.finite(2, 1<<14)
		// Operands of like size give most of the ties, the cancellations and the overflows.
		for i := range len(b) / 2 {
			b[i] = min(a[i]&0x7fff^b[i]&0x7ff, f.infinity()-1) | b[i]&0x8000
		}
		for _, o := range []Operator{Sum, Product, Min, Max, Average} {
			k, results := kernelOf(o, f.number), make([]byte, 2*len(a))
			k.Combine(results, encode(t, a), encode(t, b))
			for i, got := range view[uint16](results) {
				x, y, exact, divisor := f.value(a[i]), f.value(b[i]), new(big.Float).SetPrec(300), 1.0
				switch o {
				case Product:
					exact.Mul(big.NewFloat(x), big.NewFloat(y))
				case Min:
					exact.SetFloat64(math.Min(x, y))
				case Max:
					exact.SetFloat64(math.Max(x, y))
				default:
					exact.Add(big.NewFloat(x), big.NewFloat(y))
				}
				if k.Halves() {
					divisor = 2
				}
				if want := f.round(exact, divisor); got != want {
					t.Fatalf("%v of %v and %v: got %#04x, want %#04x", k, x, y, got, want)
				}
			}
		}
	})
}

func Test16BitScalingIsRoundedOnce(t *testing.T) {
	onEachFormat(t, func(t *testing.T, f *format) {
		k := kernelOf(Average, f.number)
		for denominator := 1; denominator <= 4096; denominator++ {
			values, numerator := f.finite(uint64(denominator), 18), 1
			if k.Halves() {
				numerator <<= denominator % 13
			}
			results := encode(t, values)
			k.Scale(results, numerator, denominator)
			for i, got := range view[uint16](results) {
				x := f.value(values[i])
				if want := f.round(big.NewFloat(x*float64(numerator)), float64(denominator)); got != want {
					t.Fatalf("%v×%d/%d: got %#04x, want %#04x", x, numerator, denominator, got, want)
				}
			}
		}
	})
}
