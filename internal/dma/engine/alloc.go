package engine

import (
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/mem"
)

// HostMemory returns this rank's host memory.
func (e *Engine) HostMemory() region.Place {
	return region.Place{Rank: int32(e.rank), GPU: region.Host}
}

// GPUMemories returns the memories of this rank's GPUs.
func (e *Engine) GPUMemories() []region.Place {
	var memories []region.Place
	for _, ordinal := range e.devices.ordinals {
		memories = append(memories, region.Place{Rank: int32(e.rank), GPU: int32(ordinal)})
	}
	return memories
}

// Alloc returns a new region of zeros in a memory of this rank.
func (e *Engine) Alloc(m region.Place, element arith.Element, shape []int) (region.Region, error) {
	r, bytes, err := region.New(m, element, shape)
	if err != nil {
		return region.Region{}, err
	}
	if err := e.enterOwn(m, "allocate in"); err != nil {
		return region.Region{}, err
	}
	defer e.gate.leave()
	if m.OnHost() {
		r.Handle, err = e.space.AllocHost(bytes)
	} else if g, failed := e.openGPU(int(m.GPU)); failed != nil {
		err = failed
	} else {
		r.Handle, err = e.space.AllocDevice(g.memory, bytes)
	}
	if err != nil {
		return region.Region{}, err
	}
	return r, nil
}

// AllocPinned returns a new region of zeros in host memory that is pinned for a GPU.
func (e *Engine) AllocPinned(near region.Place, element arith.Element, shape []int) (region.Region, error) {
	r, bytes, err := region.New(e.HostMemory(), element, shape)
	if err == nil {
		err = e.withGPU(near, "pin memory for", func(g openDevice) (err *fault.Error) {
			r.Handle, err = e.space.AllocPinned(g.Device, bytes)
			return err
		})
	}
	if err != nil {
		return region.Region{}, err
	}
	return r, nil
}

// enterOwn enters the gate, if a memory is this rank's.
func (e *Engine) enterOwn(m region.Place, verb string) *fault.Error {
	if int(m.Rank) != e.rank {
		return fault.New(fault.Invalid, "rank %d cannot %s the memory of rank %d; only its owner can", e.rank, verb, int(m.Rank))
	}
	if !e.gate.enter() {
		return ops.ErrClosed
	}
	return nil
}

// Free ends an allocation of this rank.
func (e *Engine) Free(r *region.Region) error {
	if err := e.space.Check(r.Rank(), r.Handle); err != nil {
		return err
	}
	if err := e.enterOwn(r.Place, "free"); err != nil {
		return err
	}
	defer e.gate.leave()
	if err := e.space.Free(r.Handle, r.Bytes()); err != nil {
		return err
	}
	e.forget(r.Handle)
	return nil
}

// Bytes returns the memory of a contiguous host region of this rank, which is
// valid until Free or Close.
func (e *Engine) Bytes(r *region.Region) ([]byte, error) {
	if err := e.space.Check(r.Rank(), r.Handle); err != nil {
		return nil, err
	}
	var at end
	if at.fold(r); !at.onHost() {
		return nil, fault.New(fault.Invalid, "the host cannot address %v; copy it to a host region", *r)
	}
	if at.layout.Dims > 0 {
		return nil, fault.New(fault.Invalid, "%v is a view with gaps or in another order; use the region that it is a view of", *r)
	}
	if err := e.enterOwn(r.Place, "address"); err != nil {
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
