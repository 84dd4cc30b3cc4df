package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// A Memory is the value of -mem.
type Memory string

// These are the values of -mem.
const (
	Host Memory = "host"
	// Attached is host memory that Go allocates, which other ranks cannot map.
	Attached Memory = "attached"
	GPU      Memory = "gpu"
)

// Of returns this rank's host memory, or the memory of its first GPU.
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

// A mirror is a region and its copy in host memory, through which the benchmark writes and reads it. For a region in
// host memory, the two are the same.
type mirror struct{ region, host dma.Region }

func (m mirror) upload(ctx context.Context, rt *runtime.Runtime) error {
	if m.region == m.host {
		return nil
	}
	return rt.Wait(ctx, rt.Copy(ctx, m.region, m.host))
}

func (m mirror) download(ctx context.Context, rt *runtime.Runtime) error {
	return mirror{region: m.host, host: m.region}.upload(ctx, rt)
}

// An array is a region that every rank allocates. elements is the memory of this rank's host copy, and ofRank holds
// every rank's region.
type array[T any] struct {
	mirror
	kind     Memory
	elements []T
	ofRank   []dma.Region
}

// newArray allocates an array. It is collective.
func newArray[T any](ctx context.Context, rt *runtime.Runtime, kind Memory, shape ...int) (a array[T], err error) {
	a.kind = kind
	if kind == Attached {
		err = a.attach(rt, shape)
	} else {
		err = a.alloc(rt, shape)
	}
	if err != nil {
		return a, err
	}
	a.ofRank, err = runtime.AllGather(ctx, rt.World(), a.region)
	return a, err
}

func (a *array[T]) attach(rt *runtime.Runtime, shape []int) (err error) {
	count := 1
	for _, n := range shape {
		count *= n
	}
	a.elements = make([]T, count)
	a.region, err = runtime.Attach(rt, a.elements, shape...)
	a.host = a.region
	return err
}

func (a *array[T]) alloc(rt *runtime.Runtime, shape []int) error {
	memory, err := a.kind.Of(rt)
	if err != nil {
		return err
	}
	a.region, err = runtime.Alloc[T](rt, memory, shape...)
	if err != nil {
		return err
	}
	a.host = a.region
	if a.kind == GPU {
		a.host, err = runtime.Alloc[T](rt, rt.HostMemory(), shape...)
		if err != nil {
			return err
		}
	}
	a.elements, err = runtime.Slice[T](rt, a.host)
	return err
}

func (a array[T]) free(ctx context.Context, rt *runtime.Runtime) error {
	switch a.kind {
	case Attached:
		return rt.Detach(ctx, a.region)
	case GPU:
		return errors.Join(rt.Free(a.region), rt.Free(a.host))
	default:
		return rt.Free(a.region)
	}
}

// A pattern is the seed of a stream of random bytes, which the sender and the receiver can each generate.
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

// verify returns an error unless memory holds the pattern. size is the size of the copies that wrote it.
func (p pattern) verify(memory []byte, size int) error {
	stream, want := p.stream(), make([]byte, min(len(memory)+1, 64<<10))
	for part := range slices.Chunk(memory, len(want)) {
		_, _ = stream.Read(want[:len(part)]) // It never fails.
		if !bytes.Equal(part, want[:len(part)]) {
			return fmt.Errorf("the %d B copies from rank %d did not arrive intact", size, p.sender)
		}
	}
	return nil
}
