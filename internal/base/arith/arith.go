// Package arith has the CPU loops of reductions, which combine arrays of numbers that are given as bytes. A Kernel
// (arith.go) runs a vector loop where the processor has one (vector_amd64.go), and otherwise its portable twin
// (portable.go). The package also converts 16-bit floats (float16.go), and classifies element types, so that copies
// between different types can be refused (element.go).
//
// A result has the same bits on every processor, and whichever operand comes first. Processors differ in which NaN they
// return, so every result that is a NaN has all its bits set.
package arith

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
)

// An Operator is how two numbers combine.
type Operator uint8

// The operators.
const (
	Sum Operator = iota + 1
	Product
	Min
	Max
	Average
	And
	Or
	Xor
)

var operatorNames = [...]string{Sum: "Sum", Product: "Product", Min: "Min", Max: "Max", Average: "Average", And: "And", Or: "Or", Xor: "Xor"}

func (o Operator) valid() bool { return Sum <= o && o <= Xor }

func (o Operator) String() string {
	if !o.valid() {
		return fmt.Sprintf("Operator(%d)", uint8(o))
	}
	return operatorNames[o]
}

// A numberType is a type that has kernels.
type numberType uint8

const (
	typeInt8 numberType = iota
	typeInt16
	typeInt32
	typeInt64
	typeUint8
	typeUint16
	typeUint32
	typeUint64
	typeFloat16
	typeBFloat16
	typeFloat32
	typeFloat64
	typeComplex64
	typeComplex128
	numberTypes
)

func (t numberType) isInteger() bool { return t <= typeUint64 }
func (t numberType) isComplex() bool { return t >= typeComplex64 }

// numbers has the portable loops of each type.
var numbers = [numberTypes]struct {
	name    string
	bytes   int
	class   Class
	combine func(o Operator, dst, a, b []byte)
	scale   func(values []byte, numerator, denominator int)
}{
	typeInt8:       {"int8", 1, Class(reflect.Int8), combineIntegers[int8], scaleIntegers[int8, int64]},
	typeInt16:      {"int16", 2, Class(reflect.Int16), combineIntegers[int16], scaleIntegers[int16, int64]},
	typeInt32:      {"int32", 4, Class(reflect.Int32), combineIntegers[int32], scaleIntegers[int32, int64]},
	typeInt64:      {"int64", 8, Class(reflect.Int64), combineIntegers[int64], scaleIntegers[int64, int64]},
	typeUint8:      {"uint8", 1, Class(reflect.Uint8), combineIntegers[uint8], scaleIntegers[uint8, uint64]},
	typeUint16:     {"uint16", 2, Class(reflect.Uint16), combineIntegers[uint16], scaleIntegers[uint16, uint64]},
	typeUint32:     {"uint32", 4, Class(reflect.Uint32), combineIntegers[uint32], scaleIntegers[uint32, uint64]},
	typeUint64:     {"uint64", 8, Class(reflect.Uint64), combineIntegers[uint64], scaleIntegers[uint64, uint64]},
	typeFloat16:    {"float16", 2, float16Class, combineFloat16, scaleFloat16},
	typeBFloat16:   {"bfloat16", 2, bfloat16Class, combineBFloat16, scaleBFloat16},
	typeFloat32:    {"float32", 4, Class(reflect.Float32), combineFloats[float32], scaleFloats[float32]},
	typeFloat64:    {"float64", 8, Class(reflect.Float64), combineFloats[float64], scaleFloats[float64]},
	typeComplex64:  {"complex64", 8, Class(reflect.Float32), combineComplex[float32], scaleFloats[float32]},
	typeComplex128: {"complex128", 16, Class(reflect.Float64), combineComplex[float64], scaleFloats[float64]},
}

// MaxElementBytes is the size of the largest number.
const MaxElementBytes = 16

// A Kernel is an operator on one type of number, run on the CPU. It fits in one byte, and zero means no reduction.
type Kernel uint8

const operatorBits = 4

func kernelOf(o Operator, t numberType) Kernel { return Kernel(t)<<operatorBits | Kernel(o) }

func (k Kernel) operator() Operator     { return Operator(k & (1<<operatorBits - 1)) }
func (k Kernel) numberType() numberType { return numberType(k >> operatorBits) }

// KernelFor returns the kernel of an operator on a region's elements. An element that is an array or a struct of one
// type of number is reduced number by number, so the kernel's ElementBytes may be less than the element's size.
func KernelFor(o Operator, e Element) (Kernel, error) {
	if !o.valid() {
		return 0, fmt.Errorf("%v is no operator; use Sum, Product, Min, Max, Average, And, Or or Xor", o)
	}
	if e.Domain == partlyComplex {
		return 0, fmt.Errorf("structs of both real and complex numbers have no %v; reduce each field, with runtime.Field", o)
	}
	for t := range numberTypes {
		if numbers[t].class != e.Class || t.isComplex() != (e.Domain == allComplex) {
			continue
		}
		switch k := kernelOf(o, t); {
		case k.Valid():
			return k, nil
		case t.isComplex():
			return 0, fmt.Errorf("%s has no %v; complex numbers have only Sum, Product and Average", numbers[t].name, o)
		}
		return 0, fmt.Errorf("%s has no %v; bitwise operators are for integers, so view it as integers (runtime.Reinterpret in Go) if you mean the bits", numbers[t].name, o)
	}
	if e.Class&mixed != 0 {
		return 0, fmt.Errorf("%v have no %v; reduce each field, with runtime.Field, or view them as numbers with runtime.Reinterpret", e.Class, o)
	}
	return 0, fmt.Errorf("elements that hold %v have no %v; use a region of numbers, or view this one as numbers (runtime.Reinterpret in Go)", e.Class, o)
}

// Valid reports whether KernelFor could have returned k.
func (k Kernel) Valid() bool {
	switch o, t := k.operator(), k.numberType(); {
	case t >= numberTypes || !o.valid():
		return false
	case o == Min || o == Max:
		return !t.isComplex()
	default:
		return o < And || t.isInteger()
	}
}

// ElementBytes returns the size of the numbers that k combines.
func (k Kernel) ElementBytes() int { return numbers[k.numberType()].bytes }

// Element describes the numbers that k combines.
func (k Kernel) Element() Element {
	t := k.numberType()
	e := Element{Bytes: int64(numbers[t].bytes), Class: numbers[t].class}
	if t.isComplex() {
		e.Domain = allComplex
	}
	return e
}

// String returns the kernel's name, as in "Sum of float64".
func (k Kernel) String() string { return k.operator().String() + " of " + numbers[k.numberType()].name }

// Averages reports whether k's operator is Average. Combine then adds, and the caller finishes with Scale.
func (k Kernel) Averages() bool { return k.operator() == Average }

// Halves reports whether Combine gives (a+b)/2, rounded once, in place of the sum. The Average of float16 does, because
// a sum of ordinary values can exceed the largest float16, 65,504.
func (k Kernel) Halves() bool { return k == kernelOf(Average, typeFloat16) }

// Apply combines each number of src into the matching number of dst. Neither slice needs to be aligned.
func (k Kernel) Apply(dst, src []byte) { k.Combine(dst, dst, src) }

// Combine sets each number of dst to the combination of the matching numbers of a and b, for the length of b. dst may
// be exactly a or exactly b, and must not overlap them otherwise. No slice needs to be aligned.
func (k Kernel) Combine(dst, a, b []byte) {
	if k.Averages() && !k.Halves() {
		k = kernelOf(Sum, k.numberType())
	}
	dst, a = dst[:len(b):len(dst)], a[:len(b):len(a)]
	for len(b) > 0 {
		n := combineVectors(k, dst, a, b)
		if n == 0 {
			numbers[k.numberType()].combine(k.operator(), dst, a, b)
			return
		}
		dst, a, b = dst[n:], a[n:], b[n:]
	}
}

// Scale multiplies each number by numerator/denominator. Floats are rounded once, and integers are truncated toward
// zero. numerator must be 1, or a power of two if k Halves. denominator must be from 1 to 4,096: with a much larger
// one, a 16-bit float could be rounded twice.
func (k Kernel) Scale(values []byte, numerator, denominator int) {
	t := k.numberType()
	for len(values) > 0 {
		n := scaleVectors(t, values, numerator, denominator)
		if n == 0 {
			numbers[t].scale(values, numerator, denominator)
			return
		}
		values = values[n:]
	}
}

// Identity returns the number that leaves any other as it is when k combines the two, except that a NaN may become
// another NaN. A kernel that Halves has no such number, and returns that of Sum.
func (k Kernel) Identity() []byte {
	t, o := k.numberType(), k.operator()
	if t.isInteger() {
		size := numbers[t].bytes
		largest, smallest := uint64(math.MaxUint64), uint64(0)
		if t <= typeInt64 {
			smallest = 1 << (8*size - 1)
			largest = smallest - 1
		}
		bits := [Xor + 1]uint64{Product: 1, Min: largest, Max: smallest, And: math.MaxUint64}[o]
		return binary.LittleEndian.AppendUint64(nil, bits)[:size]
	}
	// The identity of Sum is -0, because adding +0 would turn -0 into +0.
	minusZero := math.Copysign(0, -1)
	x := [...]float64{Sum: minusZero, Product: 1, Min: math.Inf(1), Max: math.Inf(-1), Average: minusZero}[o]
	z := complex(x, math.Copysign(0, x))
	value := [...]any{
		typeFloat16: Float16From64(x), typeBFloat16: BFloat16From64(x), typeFloat32: float32(x), typeFloat64: x,
		typeComplex64: complex64(z), typeComplex128: z,
	}[t]
	bytes, _ := binary.Append(nil, binary.LittleEndian, value) // It takes any number.
	return bytes
}
