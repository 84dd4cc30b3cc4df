package bench

// FloatBytes is the size of an element in [Allreduce] and [Broadcast].
const FloatBytes = 4

// terms describes an array of float32, whose element i is scale*noise(i) + offset. One rank's elements are whole
// numbers of at most 1,024, so the sum of up to 16,384 ranks is exact in any order.
type terms struct{ scale, offset float32 }

// termsOf returns the data of a rank in one phase.
func termsOf(rank int, p phase) terms { return terms{1, float32(1 + rank%256 + 256*p.number)} }

func (t terms) plus(other terms) terms { return terms{t.scale + other.scale, t.offset + other.offset} }

func (t terms) at(i int) float32 {
	// The noise has no short period, so that misplaced elements are detected.
	noise := uint8(uint64(i+1) * 0x9e3779b97f4a7c15 >> 56)
	return t.scale*float32(noise) + t.offset
}

func (t terms) fill(elements []float32) {
	for i := range elements {
		elements[i] = t.at(i)
	}
}

func (t terms) match(elements []float32) bool {
	for i, element := range elements {
		if element != t.at(i) {
			return false
		}
	}
	return true
}
