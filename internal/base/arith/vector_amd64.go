// The race detector does not see what assembly touches.

//go:build !race

package arith

import (
	"math"

	"golang.org/x/sys/cpu"
)

// hasVectors reports whether the processor has AVX2 and F16C. Package cpu does not report F16C.
var hasVectors = cpu.X86.HasAVX2 && hasF16C()

const (
	vectorBytes = 32
	// pieceBytes limits one call of a loop, because assembly cannot be preempted.
	pieceBytes = 1 << 20
)

// The loops check no bounds, and n must be a positive multiple of vectorBytes. The operand of a scaleLoop is a float64,
// or the same float32 twice for the smaller types.
type (
	combineLoop func(dst, a, b *byte, n int)
	scaleLoop   func(values *byte, n int, operand uint64)
)

var combineLoops = [numberTypes][Xor + 1]combineLoop{
	typeInt8:       {Sum: sum8, Product: product8, Min: minInt8, Max: maxInt8, And: andBits, Or: orBits, Xor: xorBits},
	typeInt16:      {Sum: sum16, Product: product16, Min: minInt16, Max: maxInt16, And: andBits, Or: orBits, Xor: xorBits},
	typeInt32:      {Sum: sum32, Product: product32, Min: minInt32, Max: maxInt32, And: andBits, Or: orBits, Xor: xorBits},
	typeInt64:      {Sum: sum64, Product: product64, Min: minInt64, Max: maxInt64, And: andBits, Or: orBits, Xor: xorBits},
	typeUint8:      {Sum: sum8, Product: product8, Min: minUint8, Max: maxUint8, And: andBits, Or: orBits, Xor: xorBits},
	typeUint16:     {Sum: sum16, Product: product16, Min: minUint16, Max: maxUint16, And: andBits, Or: orBits, Xor: xorBits},
	typeUint32:     {Sum: sum32, Product: product32, Min: minUint32, Max: maxUint32, And: andBits, Or: orBits, Xor: xorBits},
	typeUint64:     {Sum: sum64, Product: product64, Min: minUint64, Max: maxUint64, And: andBits, Or: orBits, Xor: xorBits},
	typeFloat16:    {Sum: sumFloat16, Product: productFloat16, Min: minFloat16, Max: maxFloat16, Average: meanFloat16},
	typeBFloat16:   {Sum: sumBFloat16, Product: productBFloat16, Min: minBFloat16, Max: maxBFloat16},
	typeFloat32:    {Sum: sumFloat32, Product: productFloat32, Min: minFloat32, Max: maxFloat32},
	typeFloat64:    {Sum: sumFloat64, Product: productFloat64, Min: minFloat64, Max: maxFloat64},
	typeComplex64:  {Sum: sumFloat32, Product: productComplex64},
	typeComplex128: {Sum: sumFloat64, Product: productComplex128},
}

var scaleLoops = [numberTypes]struct{ multiply, divide scaleLoop }{
	typeFloat16:    {multiplyFloat16, divideFloat16},
	typeBFloat16:   {multiplyBFloat16, divideBFloat16},
	typeFloat32:    {multiplyFloat32, divideFloat32},
	typeFloat64:    {multiplyFloat64, divideFloat64},
	typeComplex64:  {multiplyFloat32, divideFloat32},
	typeComplex128: {multiplyFloat64, divideFloat64},
}

// combineVectors combines the whole vectors at the start of three slices of one length, up to pieceBytes, and returns
// how many bytes it did.
func combineVectors(k Kernel, dst, a, b []byte) int {
	n := min(len(b), pieceBytes) &^ (vectorBytes - 1)
	if n == 0 || !hasVectors {
		return 0
	}
	combineLoops[k.numberType()][k.operator()](&dst[0], &a[0], &b[0], n)
	return n
}

// scaleVectors is like combineVectors, for Scale.
func scaleVectors(t numberType, values []byte, numerator, denominator int) int {
	n := min(len(values), pieceBytes) &^ (vectorBytes - 1)
	if n == 0 || !hasVectors || t.isInteger() {
		return 0
	}
	loop, operand := scaleLoops[t].divide, float64(denominator)/float64(numerator)
	if denominator&(denominator-1) == 0 {
		// The reciprocal is exact, and multiplying is faster.
		loop, operand = scaleLoops[t].multiply, 1/operand
	}
	bits := math.Float64bits(operand)
	if t != typeFloat64 && t != typeComplex128 {
		bits = uint64(math.Float32bits(float32(operand)))
		bits |= bits << 32
	}
	loop(&values[0], n, bits)
	return n
}

func hasF16C() bool

func sum8(dst, a, b *byte, n int)
func sum16(dst, a, b *byte, n int)
func sum32(dst, a, b *byte, n int)
func sum64(dst, a, b *byte, n int)
func product8(dst, a, b *byte, n int)
func product16(dst, a, b *byte, n int)
func product32(dst, a, b *byte, n int)
func product64(dst, a, b *byte, n int)
func minInt8(dst, a, b *byte, n int)
func minInt16(dst, a, b *byte, n int)
func minInt32(dst, a, b *byte, n int)
func minInt64(dst, a, b *byte, n int)
func minUint8(dst, a, b *byte, n int)
func minUint16(dst, a, b *byte, n int)
func minUint32(dst, a, b *byte, n int)
func minUint64(dst, a, b *byte, n int)
func maxInt8(dst, a, b *byte, n int)
func maxInt16(dst, a, b *byte, n int)
func maxInt32(dst, a, b *byte, n int)
func maxInt64(dst, a, b *byte, n int)
func maxUint8(dst, a, b *byte, n int)
func maxUint16(dst, a, b *byte, n int)
func maxUint32(dst, a, b *byte, n int)
func maxUint64(dst, a, b *byte, n int)
func andBits(dst, a, b *byte, n int)
func orBits(dst, a, b *byte, n int)
func xorBits(dst, a, b *byte, n int)
func sumFloat16(dst, a, b *byte, n int)
func productFloat16(dst, a, b *byte, n int)
func minFloat16(dst, a, b *byte, n int)
func maxFloat16(dst, a, b *byte, n int)
func sumBFloat16(dst, a, b *byte, n int)
func productBFloat16(dst, a, b *byte, n int)
func minBFloat16(dst, a, b *byte, n int)
func maxBFloat16(dst, a, b *byte, n int)
func sumFloat32(dst, a, b *byte, n int)
func productFloat32(dst, a, b *byte, n int)
func minFloat32(dst, a, b *byte, n int)
func maxFloat32(dst, a, b *byte, n int)
func sumFloat64(dst, a, b *byte, n int)
func productFloat64(dst, a, b *byte, n int)
func minFloat64(dst, a, b *byte, n int)
func maxFloat64(dst, a, b *byte, n int)
func meanFloat16(dst, a, b *byte, n int)
func productComplex64(dst, a, b *byte, n int)
func productComplex128(dst, a, b *byte, n int)

func multiplyFloat16(values *byte, n int, operand uint64)
func divideFloat16(values *byte, n int, operand uint64)
func multiplyBFloat16(values *byte, n int, operand uint64)
func divideBFloat16(values *byte, n int, operand uint64)
func multiplyFloat32(values *byte, n int, operand uint64)
func divideFloat32(values *byte, n int, operand uint64)
func multiplyFloat64(values *byte, n int, operand uint64)
func divideFloat64(values *byte, n int, operand uint64)
