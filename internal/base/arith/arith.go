// Package arith has the CPU loops of reductions, which combine arrays of numbers that are given as bytes (arith.go). It
// also classifies element types, so that copies between different types can be refused (element.go).
package arith

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"unsafe"
)

// An Operator is how two numbers combine.
type Operator uint8

// The operators.
const (
	Sum Operator = iota + 1
	Product
	Min
	Max
)

func (o Operator) String() string {
	if o < Sum || o > Max {
		return fmt.Sprintf("Operator(%d)", uint8(o))
	}
	return [...]string{Sum: "Sum", Product: "Product", Min: "Min", Max: "Max"}[o]
}

// MaxElementBytes is the size of the largest number.
const MaxElementBytes = 16

// A Kernel is an operator on one type of number, run on the CPU. It fits in one byte, and zero means no reduction.
type Kernel uint8

const operatorBits = 3

type numeric struct {
	kind  reflect.Kind
	bytes int
	apply func(o Operator, dst, src []byte)
}

var numerics = [...]numeric{
	{reflect.Int8, 1, ordered[int8]}, {reflect.Int16, 2, ordered[int16]},
	{reflect.Int32, 4, ordered[int32]}, {reflect.Int64, 8, ordered[int64]},
	{reflect.Uint8, 1, ordered[uint8]}, {reflect.Uint16, 2, ordered[uint16]},
	{reflect.Uint32, 4, ordered[uint32]}, {reflect.Uint64, 8, ordered[uint64]},
	{reflect.Float32, 4, ordered[float32]}, {reflect.Float64, 8, ordered[float64]},
	{reflect.Complex64, 8, arithmetic[complex64]}, {reflect.Complex128, 16, arithmetic[complex128]},
}

// NewKernel returns the kernel of an operator on a kind of number.
func NewKernel(o Operator, kind reflect.Kind) (Kernel, error) {
	switch kind {
	case reflect.Int:
		kind = reflect.Int64
	case reflect.Uint, reflect.Uintptr:
		kind = reflect.Uint64
	}
	if o < Sum || o > Max {
		return 0, fmt.Errorf("%v is no operator; use Sum, Product, Min or Max", o)
	}
	for i, n := range numerics {
		if k := Kernel(i<<operatorBits) | Kernel(o); n.kind == kind && k.Valid() {
			return k, nil
		}
	}
	return 0, fmt.Errorf("%v has no %v; complex numbers have only Sum and Product", kind, o)
}

func (k Kernel) operator() Operator { return Operator(k & (1<<operatorBits - 1)) }
func (k Kernel) numeric() *numeric  { return &numerics[k>>operatorBits] }

// Valid reports whether NewKernel could have returned k.
func (k Kernel) Valid() bool {
	o := k.operator()
	return int(k>>operatorBits) < len(numerics) && Sum <= o && o <= Max && (o <= Product || k.numeric().kind < reflect.Complex64)
}

// ElementBytes returns the size of the numbers that k combines.
func (k Kernel) ElementBytes() int { return k.numeric().bytes }

// String returns the kernel's name, as in "Sum of float64".
func (k Kernel) String() string { return k.operator().String() + " of " + k.numeric().kind.String() }

// Apply combines each number of src into the matching number of dst. Neither slice needs to be aligned.
func (k Kernel) Apply(dst, src []byte) { k.numeric().apply(k.operator(), dst, src) }

type realNumber interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

func numbers[T any](dst, src []byte) (d, s []T) {
	var zero T
	n := len(src) / int(unsafe.Sizeof(zero))
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(dst[:len(src)]))), n), unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(src))), n)
}

func arithmetic[T realNumber | complex64 | complex128](o Operator, dst, src []byte) {
	d, s := numbers[T](dst, src)
	if o == Sum {
		for i, v := range s {
			d[i] += v
		}
		return
	}
	for i, v := range s {
		d[i] *= v
	}
}

func ordered[T realNumber](o Operator, dst, src []byte) {
	switch d, s := numbers[T](dst, src); o {
	case Min:
		for i, v := range s {
			d[i] = min(d[i], v)
		}
	case Max:
		for i, v := range s {
			d[i] = max(d[i], v)
		}
	default:
		arithmetic[T](o, dst, src)
	}
}

// Identity returns the number that leaves any other as it is when k combines the two.
func (k Kernel) Identity() []byte {
	n, o := k.numeric(), k.operator()
	if n.kind < reflect.Float32 {
		largest, smallest := uint64(math.MaxUint64), uint64(0)
		if n.kind <= reflect.Int64 {
			smallest = 1 << (8*n.bytes - 1)
			largest = smallest - 1
		}
		bits := [...]uint64{Sum: 0, Product: 1, Min: largest, Max: smallest}[o]
		return binary.LittleEndian.AppendUint64(nil, bits)[:n.bytes]
	}
	// The identity of Sum is -0, because adding +0 would turn -0 into +0.
	x := [...]float64{Sum: math.Copysign(0, -1), Product: 1, Min: math.Inf(1), Max: math.Inf(-1)}[o]
	z := complex(x, math.Copysign(0, x))
	value := map[reflect.Kind]any{reflect.Float32: float32(x), reflect.Float64: x, reflect.Complex64: complex64(z), reflect.Complex128: z}[n.kind]
	bytes, _ := binary.Append(nil, binary.LittleEndian, value) // It takes any number.
	return bytes
}
