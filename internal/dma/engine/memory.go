package engine

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/mem"
)

// HostMemory returns this rank's host memory.
func (e *Engine) HostMemory() region.Place {
	return region.Place{Rank: int32(e.Rank), GPU: region.Host}
}

// GPUMemories returns the memories of this rank's GPUs.
func (e *Engine) GPUMemories() (memories []region.Place) {
	for _, ordinal := range e.config.GPUs {
		memories = append(memories, region.Place{Rank: int32(e.Rank), GPU: int32(ordinal)})
	}
	return memories
}

// withOwn calls f for a memory that must be this rank's. The Space stays open meanwhile. It needs no lock.
func (e *Engine) withOwn(m region.Place, verb string, f func() *fault.Error) *fault.Error {
	if int(m.Rank) != e.Rank {
		return fault.New(fault.Invalid, "rank %d cannot %s the memory of rank %d; only its owner can", e.Rank, verb, int(m.Rank))
	}
	entered := e.SpaceUsers.Enter()
	if !entered {
		return ops.ErrClosed
	}
	defer e.SpaceUsers.Leave()
	return f()
}

// newRegion returns the region of a whole array. It calls setHandle to get memory for it.
func newRegion(m region.Place, element arith.Element, shape []int, setHandle func(h *region.Handle, bytes int64) *fault.Error) (region.Region, error) {
	r, bytes, err := region.New(m, element, shape)
	if err == nil {
		err = setHandle(&r.Handle, bytes)
	}
	if err != nil {
		return region.Region{}, err
	}
	return r, nil
}

// Alloc returns a new region of zeros in a memory of this rank.
func (e *Engine) Alloc(m region.Place, element arith.Element, shape []int) (region.Region, error) {
	return newRegion(m, element, shape, func(h *region.Handle, bytes int64) *fault.Error {
		if m.OnHost() {
			return e.withOwn(m, "allocate in", func() (err *fault.Error) {
				*h, err = e.Space.AllocHost(bytes)
				return err
			})
		}
		return e.withGPU(m, "allocate in", func(g *mem.GPU) (err *fault.Error) {
			*h, err = e.Space.AllocDevice(g, bytes)
			return err
		})
	})
}

// AllocPinned returns a new region of zeros in host memory that is page-locked for a GPU.
func (e *Engine) AllocPinned(near region.Place, element arith.Element, shape []int) (region.Region, error) {
	return newRegion(e.HostMemory(), element, shape, func(h *region.Handle, bytes int64) *fault.Error {
		return e.withGPU(near, "pin memory for", func(g *mem.GPU) (err *fault.Error) {
			*h, err = e.Space.AllocPinned(g.Device, bytes)
			return err
		})
	})
}

// Attach returns a region of host memory that the application owns.
func (e *Engine) Attach(memory []byte, element arith.Element, shape []int) (region.Region, error) {
	return newRegion(e.HostMemory(), element, shape, func(h *region.Handle, bytes int64) *fault.Error {
		if bytes != int64(len(memory)) {
			return fault.New(fault.Invalid, "shape %v has %d elements, but the slice has %d; make them agree",
				shape, bytes/element.Bytes, int64(len(memory))/element.Bytes)
		}
		return e.withOwn(e.HostMemory(), "attach", func() (err *fault.Error) {
			*h, err = e.Space.Attach(memory)
			return err
		})
	})
}

// AttachGPU returns a region of GPU memory that the application owns.
func (e *Engine) AttachGPU(m region.Place, p gpu.Pointer, element arith.Element, shape []int) (region.Region, error) {
	return newRegion(m, element, shape, func(h *region.Handle, bytes int64) *fault.Error {
		return e.withGPU(m, "attach", func(g *mem.GPU) (err *fault.Error) {
			*h, err = e.Space.AttachDevice(g, p, bytes)
			return err
		})
	})
}

// Free ends an allocation of this rank.
func (e *Engine) Free(r *region.Region) error {
	if err := e.CheckHandle(r); err != nil {
		return err
	}
	if err := e.withOwn(r.Place, "free", func() *fault.Error { return e.Space.Free(r.Handle, r.Span()) }); err != nil {
		return err
	}
	e.rdma.Deregister(r.Handle)
	return nil
}

// Detach ends an attached region, and returns once nothing accesses its memory.
func (e *Engine) Detach(ctx context.Context, r *region.Region) error {
	if err := e.CheckHandle(r); err != nil {
		return err
	}
	var unused <-chan struct{}
	err := e.withOwn(r.Place, "detach", func() (err *fault.Error) {
		unused, err = e.Space.Detach(r.Handle, r.Span())
		return err
	})
	if err != nil {
		return err
	}
	if r.Place.OnHost() {
		select {
		case <-unused: // All that stopIncoming would search for holds a pin, so it would find nothing.
			e.Space.FinishDetach(r.Handle)
			return nil
		default:
		}
	}
	for {
		rechecked, err := e.stopIncoming(r)
		if err != nil {
			return err.In("cannot detach the region yet, so its memory must stay valid")
		}
		select {
		case <-unused:
			e.Space.FinishDetach(r.Handle)
			return nil
		case <-rechecked:
		case <-ctx.Done():
			select {
			case <-unused: // A context that has ended already must not fail a Detach that need not wait.
				e.Space.FinishDetach(r.Handle)
				return nil
			default:
				return fmt.Errorf("copies still use the region, so its memory must stay valid: %w", ctx.Err())
			}
		}
	}
}

// stopIncoming stops the copies that peers are writing to attached memory, so that Detach does not wait for a slow
// peer. It fails if a lost rank can still reach the memory. Otherwise it returns a channel that is closed at the next
// recheck.
func (e *Engine) stopIncoming(r *region.Region) (<-chan struct{}, *fault.Error) {
	e.Node.Lock()
	defer e.Node.FlushAndUnlock()
	for s := range e.sinks.All {
		if s.open && s.Dst.Handle == r.Handle {
			s.stop(mem.Detached(e.Rank))
		}
	}
	if err := e.rdma.Detach(r.Handle); err != nil {
		return nil, err
	}
	for c := range e.active.All {
		if c.verdict != nil && (c.Src.Handle == r.Handle && c.From.Held() || c.Dst.Handle == r.Handle && c.To.Held()) {
			return nil, c.verdict
		}
	}
	if !r.Place.OnHost() {
		return e.rechecked, e.ipc.LostImporter()
	}
	return e.rechecked, nil
}

// Bytes returns the memory of a contiguous host region of this rank. It is valid until Free or Close.
func (e *Engine) Bytes(r *region.Region) (memory []byte, _ error) {
	if err := e.CheckHandle(r); err != nil {
		return nil, err
	}
	var at datapath.End
	at.Fold(r)
	if !at.OnHost() {
		return nil, fault.New(fault.Invalid, "the host cannot address %v; copy it to a host region", *r)
	}
	if at.Layout.Dims > 0 {
		return nil, fault.New(fault.Invalid, "%v is a view with gaps or in another order; use the region that it is a view of", *r)
	}
	err := e.withOwn(r.Place, "address", func() *fault.Error {
		var ref mem.Ref
		err := e.Pin(&ref, &at)
		if err == nil {
			memory = ref.Host[at.Layout.Offset:][:at.Layout.Run:at.Layout.Run]
			ref.Release()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return memory, nil
}

// GPUPointer returns the address and the strides of a region on one of this rank's GPUs.
func (e *Engine) GPUPointer(r *region.Region) (first gpu.Pointer, strides []int, _ error) {
	if err := e.CheckHandle(r); err != nil {
		return 0, nil, err
	}
	var at datapath.End
	at.Fold(r)
	err := e.withGPU(r.Place, "address", func(*mem.GPU) *fault.Error {
		var ref mem.Ref
		err := e.Pin(&ref, &at)
		if err == nil {
			first = ref.Pointer() + gpu.Pointer(at.Layout.Offset)
			ref.Release()
		}
		return err
	})
	if err != nil {
		return 0, nil, err
	}
	for _, stride := range r.Strides[:r.Dims] {
		strides = append(strides, int(stride))
	}
	return first, strides, nil
}
