package bench

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
)

// A pattern names a stream of random bytes, which a sender and a receiver can each make.
type pattern struct{ sender, receiver, phase int }

func (p pattern) stream() *rand.ChaCha8 {
	var seed [32]byte
	for i, n := range []int{p.sender, p.receiver, p.phase} {
		binary.LittleEndian.PutUint64(seed[8*i:], uint64(n))
	}
	return rand.NewChaCha8(seed)
}

func (p pattern) fill(memory []byte) {
	_, _ = p.stream().Read(memory) // It never fails.
}

func (p pattern) matches(memory []byte) bool {
	stream, want := p.stream(), make([]byte, 64<<10)
	for part := range slices.Chunk(memory, len(want)) {
		_, _ = stream.Read(want[:len(part)]) // It never fails.
		if !bytes.Equal(part, want[:len(part)]) {
			return false
		}
	}
	return true
}
