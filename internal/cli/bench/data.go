package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// A Memory is the value of -mem.
type Memory string

// The memories.
const (
	Host Memory = "host"
	GPU  Memory = "gpu"
)

// Of returns that memory of this rank: of several GPUs, the first.
func (k Memory) Of(rt *runtime.Runtime) (dma.Memory, error) {
	if k != GPU {
		return rt.HostMemory(), nil
	}
	gpus, err := rt.GPUMemories()
	if err != nil {
		return dma.Memory{}, err
	}
	return gpus[0], nil
}

// A mirror is a region, and its twin in host memory through which it is written and
// read. A host region is its own twin.
type mirror struct{ region, twin dma.Region }

func (m mirror) upload(ctx context.Context, rt *runtime.Runtime) error {
	if m.region == m.twin {
		return nil
	}
	return rt.Wait(ctx, rt.Copy(ctx, m.region, m.twin))
}

func (m mirror) download(ctx context.Context, rt *runtime.Runtime) error {
	return mirror{region: m.twin, twin: m.region}.upload(ctx, rt)
}

func (m mirror) free(rt *runtime.Runtime) error {
	if m.region == m.twin {
		return rt.Free(m.region)
	}
	return errors.Join(rt.Free(m.region), rt.Free(m.twin))
}

// An array is a region of this rank's, the memory of its twin, and the same region of
// every rank.
type array[T any] struct {
	mirror
	elements []T
	ofRank   []dma.Region
}

// newArray is collective.
func newArray[T any](ctx context.Context, rt *runtime.Runtime, kind Memory, shape ...int) (a array[T], err error) {
	memory, err := kind.Of(rt)
	if err != nil {
		return a, err
	}
	if a.region, err = runtime.Alloc[T](rt, memory, shape...); err != nil {
		return a, err
	}
	if a.twin = a.region; memory != rt.HostMemory() {
		if a.twin, err = runtime.Alloc[T](rt, rt.HostMemory(), shape...); err != nil {
			return a, err
		}
	}
	if a.elements, err = runtime.Slice[T](rt, a.twin); err != nil {
		return a, err
	}
	a.ofRank, err = runtime.AllGather(ctx, rt.World(), a.region)
	return a, err
}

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
