package region

import (
	"math"
	"math/bits"
)

// MaxDims is the most dimensions that a region can have.
const MaxDims = 4

// A Dim is a count of repeats, Stride bytes apart.
type Dim struct{ Count, Stride int64 }

// Multiply returns a×b, and whether both are non-negative and it fits.
func Multiply(a, b int64) (int64, bool) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	return int64(low), a >= 0 && b >= 0 && high == 0 && low <= math.MaxInt64
}
