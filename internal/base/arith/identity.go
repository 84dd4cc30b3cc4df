package arith

import (
	"encoding/binary"
	"math"
	"reflect"
)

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
	// To add a positive zero would change a negative one.
	x := [...]float64{Sum: math.Copysign(0, -1), Product: 1, Min: math.Inf(1), Max: math.Inf(-1)}[o]
	z := complex(x, math.Copysign(0, x))
	value := map[reflect.Kind]any{reflect.Float32: float32(x), reflect.Float64: x, reflect.Complex64: complex64(z), reflect.Complex128: z}[n.kind]
	bytes, _ := binary.Append(nil, binary.LittleEndian, value) // It takes any number.
	return bytes
}
