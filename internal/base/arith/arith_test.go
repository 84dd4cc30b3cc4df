package arith

import (
	"bytes"
	"encoding/binary"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func elementOf[T any]() Element { return ElementOf(reflect.TypeFor[T]()) }

func encode(t *testing.T, numbers any) []byte {
	t.Helper()
	b, err := binary.Append(nil, binary.NativeEndian, numbers)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// applies checks a kernel at every alignment, between bytes that it must leave alone.
func applies[T any](t *testing.T, o Operator, dst, src, want []T) {
	t.Helper()
	k, err := KernelFor(o, elementOf[T]())
	if err != nil || k.ElementBytes() != int(reflect.TypeFor[T]().Size()) || k.ElementBytes() > MaxElementBytes {
		t.Fatalf("%v of %T: got %v, %v", o, dst, k, err)
	}
	for shift := range 8 {
		framed := func(numbers []T) []byte {
			return bytes.Join([][]byte{bytes.Repeat([]byte{0xee}, shift), encode(t, numbers), bytes.Repeat([]byte{0xee}, 16)}, nil)
		}
		got, operands := framed(dst), framed(src)
		k.Apply(got[shift:], operands[shift:len(operands)-16])
		if !bytes.Equal(got, framed(want)) || !bytes.Equal(operands, framed(src)) {
			t.Errorf("%v of %v and %v, %d B off: got %x, want %x", k, dst, src, shift, got, framed(want))
		}
	}
}

func signed[T int8 | int16 | int32 | int64](t *testing.T, most T) {
	t.Helper()
	dst, src := []T{3, -4, most}, []T{-5, 2, 2}
	applies(t, Sum, dst, src, []T{-2, -2, -most})
	applies(t, Product, dst, src, []T{-15, -8, -2})
	applies(t, Min, dst, src, []T{-5, -4, 2})
	applies(t, Max, dst, src, []T{3, 2, most})
}

func unsigned[T uint8 | uint16 | uint32 | uint64](t *testing.T, most T) {
	t.Helper()
	dst, src := []T{3, most}, []T{5, 2}
	applies(t, Sum, dst, src, []T{8, 1})
	applies(t, Product, dst, src, []T{15, most - 1})
	applies(t, Min, dst, src, []T{3, 2})
	applies(t, Max, dst, src, []T{5, most})
}

func TestIntegersWrapAround(t *testing.T) {
	signed[int8](t, math.MaxInt8)
	signed[int16](t, math.MaxInt16)
	signed[int32](t, math.MaxInt32)
	signed[int64](t, math.MaxInt64)
	unsigned[uint8](t, math.MaxUint8)
	unsigned[uint16](t, math.MaxUint16)
	unsigned[uint32](t, math.MaxUint32)
	unsigned[uint64](t, math.MaxUint64)
}

func floats[T float32 | float64](t *testing.T) {
	t.Helper()
	inf, minusZero := T(math.Inf(1)), T(math.Copysign(0, -1))
	dst, src := []T{1.5, inf, 0, minusZero}, []T{-0.25, -2, minusZero, 0}
	applies(t, Sum, dst, src, []T{1.25, inf, 0, 0})
	applies(t, Product, dst, src, []T{-0.375, -inf, minusZero, minusZero})
	applies(t, Min, dst, src, []T{-0.25, -2, minusZero, minusZero})
	applies(t, Max, dst, src, []T{1.5, inf, 0, 0})

	for o := Sum; o <= Max; o++ {
		k, _ := KernelFor(o, elementOf[T]())
		got, results := encode(t, []T{T(math.NaN()), 1}), make([]T, 2)
		k.Apply(got, encode(t, []T{1, T(math.NaN())}))
		if _, err := binary.Decode(got, binary.NativeEndian, results); err != nil || !math.IsNaN(float64(results[0])) || !math.IsNaN(float64(results[1])) {
			t.Errorf("%v lost a NaN: %v, %v", k, results, err)
		}
	}
}

func TestFloatsKeepNaNsAndTheSignOfZero(t *testing.T) {
	floats[float32](t)
	floats[float64](t)
}

func TestComplexNumbers(t *testing.T) {
	applies(t, Sum, []complex64{1 + 2i}, []complex64{3 - 1i}, []complex64{4 + 1i})
	applies(t, Product, []complex64{1 + 2i}, []complex64{3 - 1i}, []complex64{5 + 5i})
	applies(t, Sum, []complex128{1 + 2i}, []complex128{3 - 1i}, []complex128{4 + 1i})
	applies(t, Product, []complex128{1 + 2i}, []complex128{3 - 1i}, []complex128{5 + 5i})
}

func TestBitwiseOperators(t *testing.T) {
	dst, src := []int16{0b1100, -1}, []int16{0b1010, 5}
	applies(t, And, dst, src, []int16{0b1000, 5})
	applies(t, Or, dst, src, []int16{0b1110, -1})
	applies(t, Xor, dst, src, []int16{0b0110, -6})
}

func averages[T any](t *testing.T, a, b []T, members int, want []T) {
	t.Helper()
	k, _ := KernelFor(Average, elementOf[T]())
	got := encode(t, a)
	k.Apply(got, encode(t, b))
	k.Scale(got, 1, members)
	if !bytes.Equal(got, encode(t, want)) {
		t.Errorf("%v of %v and %v over %d: got %v, want %v", k, a, b, members, view[T](got), want)
	}
}

func TestAverageAddsAndScaleDivides(t *testing.T) {
	averages(t, []int8{3, -3}, []int8{4, -4}, 2, []int8{3, -3})
	averages(t, []int8{100, -100}, []int8{0, 0}, 256, []int8{0, 0})
	averages(t, []uint64{math.MaxUint64 - 1}, []uint64{1}, 3, []uint64{math.MaxUint64 / 3})
	// Multiplying 5 by a rounded third would give the next float32.
	averages(t, []float32{2}, []float32{3}, 3, []float32{5.0 / 3})
	averages(t, []complex128{1 + 2i}, []complex128{4 - 3i}, 3, []complex128{complex(5.0/3, -1.0/3)})
	largest := []Float16{Float16From64(65504)}
	averages(t, largest, largest, 1, largest)
}

func TestNoNumbers(t *testing.T) { applies[int64](t, Product, nil, nil, nil) }

// allKernels returns every valid kernel.
func allKernels() (all []Kernel) {
	for b := range 256 {
		if Kernel(b).Valid() {
			all = append(all, Kernel(b))
		}
	}
	return all
}

// A kernel arrives from another rank as a byte, and Valid is all that checks it.
func TestValidKernelsAreThoseThatCanBeMade(t *testing.T) {
	var made []Kernel
	for _, number := range []any{
		int8(0), int16(0), int32(0), int64(0), uint8(0), uint16(0), uint32(0), uint64(0),
		Float16(0), BFloat16(0), float32(0), float64(0), complex64(0), complex128(0), false,
	} {
		for o := range Operator(32) {
			e := ElementOf(reflect.TypeOf(number))
			k, err := KernelFor(o, e)
			if err != nil {
				continue
			}
			made = append(made, k)
			if k.Element() != e || k.Averages() != (o == Average) || k.Halves() != (k.String() == "Average of float16") {
				t.Errorf("%v of %T is %v, for %+v", o, number, k, k.Element())
			}
		}
	}
	if !slices.Equal(made, allKernels()) || len(made) != 8*8+4*5+2*3 || made[0] == 0 {
		t.Errorf("made %v, but these are valid: %v", made, allKernels())
	}
}

func TestNamesAndRefusals(t *testing.T) {
	type (
		point  struct{ X, Y Float16 }
		spinor struct{ Up, Down complex64 }
		wave   struct {
			Amplitude complex64
			Phase     float32
		}
		sample struct {
			Weight Float16
			Count  uint16
		}
	)
	for _, c := range []struct {
		o    Operator
		e    Element
		want string
	}{
		{Sum, elementOf[int](), "Sum of int64"}, {Min, elementOf[uint](), "Min of uint64"}, {Xor, elementOf[uintptr](), "Xor of uint64"},
		{Or, elementOf[byte](), "Or of uint8"}, {Average, elementOf[[4]BFloat16](), "Average of bfloat16"},
		{Max, elementOf[[3]point](), "Max of float16"}, {Min, elementOf[[2]float32](), "Min of float32"},
		{Product, elementOf[[2]spinor](), "Product of complex64"},
		{Min, elementOf[complex128](), "complex128 has no Min"}, {And, elementOf[complex64](), "complex64 has no And"},
		{And, elementOf[Float16](), "float16 has no And; bitwise"}, {9, elementOf[int8](), "Operator(9) is no operator"},
		{Product, elementOf[[2]wave](), "structs of both real and complex numbers have no Product"},
		{Sum, elementOf[sample](), "structs with fields of several types have no Sum"},
		{Sum, elementOf[[4]byte](), "elements that hold bytes have no Sum"}, {Or, elementOf[bool](), "elements that hold bool values have no Or"},
	} {
		k, err := KernelFor(c.o, c.e)
		got := k.String()
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestIdentityChangesNothing(t *testing.T) {
	for _, k := range allKernels() {
		if k.Halves() {
			continue
		}
		size := k.ElementBytes()
		// As numbers of any type, these are zero, and large and small ones of both signs.
		for _, fill := range []byte{0x00, 0x01, 0x7a, 0x81, 0xfa} {
			want := bytes.Repeat([]byte{fill}, size)
			got := bytes.Clone(want)
			k.Apply(got, k.Identity())
			if len(k.Identity()) != size || !bytes.Equal(got, want) {
				t.Errorf("%v of %x and %x is %x", k, want, k.Identity(), got)
			}
		}
	}
}
