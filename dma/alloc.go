package dma

import (
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/mem"
	"github.com/sluice/sluice/internal/ops"
)

// HostMemory returns this rank's host memory.
func (e *Engine) HostMemory() Memory { return Memory{ledger.Place{Rank: int32(e.rank), GPU: mem.Host}} }

// GPUMemories returns the memories of this rank's GPUs.
func (e *Engine) GPUMemories() []Memory {
	var memories []Memory
	for _, ordinal := range e.devices.ordinals {
		memories = append(memories, Memory{ledger.Place{Rank: int32(e.rank), GPU: int32(ordinal)}})
	}
	return memories
}

// Alloc returns a new region of zeros in a memory of this rank.
func (e *Engine) Alloc(m Memory, element arith.Element, shape []int) (Region, error) {
	r, bytes, err := newRegion(m, element, shape)
	if err != nil {
		return Region{}, err
	}
	if err := e.enterOwn(m, "allocate in"); err != nil {
		return Region{}, err
	}
	defer e.gate.leave()
	if ordinal, isGPU := m.GPU(); !isGPU {
		r.handle, err = e.space.AllocHost(bytes)
	} else if g, failed := e.openGPU(ordinal); failed != nil {
		err = failed
	} else {
		r.handle, err = e.space.AllocDevice(g.memory, bytes)
	}
	if err != nil {
		return Region{}, err
	}
	return r, nil
}

// AllocPinned returns a new region of zeros in host memory that is pinned for a GPU.
func (e *Engine) AllocPinned(near Memory, element arith.Element, shape []int) (Region, error) {
	r, bytes, err := newRegion(e.HostMemory(), element, shape)
	if err == nil {
		err = e.withGPU(near, "pin memory for", func(g openDevice) (err *fault.Error) {
			r.handle, err = e.space.AllocPinned(g.Device, bytes)
			return err
		})
	}
	if err != nil {
		return Region{}, err
	}
	return r, nil
}

// enterOwn enters the gate, if a memory is this rank's.
func (e *Engine) enterOwn(m Memory, verb string) *fault.Error {
	if m.Rank() != e.rank {
		return fault.New(fault.Invalid, "rank %d cannot %s the memory of rank %d; only its owner can", e.rank, verb, m.Rank())
	}
	if !e.gate.enter() {
		return ops.ErrClosed
	}
	return nil
}

// Free ends an allocation of this rank.
func (e *Engine) Free(r *Region) error {
	if err := e.space.Check(r.memory.Rank(), r.handle); err != nil {
		return err
	}
	if err := e.enterOwn(r.memory, "free"); err != nil {
		return err
	}
	defer e.gate.leave()
	if err := e.space.Free(r.handle, r.Bytes()); err != nil {
		return err
	}
	e.forget(r.handle)
	return nil
}

// Bytes returns the memory of a contiguous host region of this rank, which is
// valid until Free or Close.
func (e *Engine) Bytes(r *Region) ([]byte, error) {
	if err := e.space.Check(r.memory.Rank(), r.handle); err != nil {
		return nil, err
	}
	var at end
	if at.fold(r); !at.onHost() {
		return nil, fault.New(fault.Invalid, "the host cannot address %v; copy it to a host region", *r)
	}
	if at.layout.Dims > 0 {
		return nil, fault.New(fault.Invalid, "%v is a view with gaps or in another order; use the region that it is a view of", *r)
	}
	if err := e.enterOwn(r.memory, "address"); err != nil {
		return nil, err
	}
	defer e.gate.leave()
	var ref mem.Ref
	if err := e.pin(&ref, &at); err != nil {
		return nil, err
	}
	defer ref.Release()
	return ref.Host[at.layout.Offset:][:at.layout.Run:at.layout.Run], nil
}
