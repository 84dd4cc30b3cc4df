package dma

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/mem"
)

// Attach returns a region of memory that the application owns.
func (e *Engine) Attach(memory []byte, element arith.Element, shape []int) (Region, error) {
	r, bytes, err := newRegion(e.HostMemory(), element, shape)
	if err != nil {
		return Region{}, err
	}
	if bytes != int64(len(memory)) {
		return Region{}, fault.New(fault.Invalid, "shape %v has %d elements, but the slice has %d; make them agree",
			shape, bytes/element.Bytes, int64(len(memory))/element.Bytes)
	}
	if err := e.enterOwn(r.memory, "attach"); err != nil {
		return Region{}, err
	}
	defer e.gate.leave()
	if r.handle, err = e.space.Attach(memory); err != nil {
		return Region{}, err
	}
	return r, nil
}

// AttachGPU returns a region of a GPU's memory that the application owns.
func (e *Engine) AttachGPU(m Memory, p gpu.Pointer, element arith.Element, shape []int) (Region, error) {
	r, bytes, err := newRegion(m, element, shape)
	if err == nil {
		err = e.withGPU(m, "attach", func(g openDevice) (err *fault.Error) {
			r.handle, err = e.space.AttachDevice(g.memory, p, bytes)
			return err
		})
	}
	if err != nil {
		return Region{}, err
	}
	return r, nil
}

// Detach ends an attached region, and returns once nothing touches its memory.
func (e *Engine) Detach(ctx context.Context, r *Region) error {
	if err := e.space.Check(r.memory.Rank(), r.handle); err != nil {
		return err
	}
	if err := e.enterOwn(r.memory, "detach"); err != nil {
		return err
	}
	unused, err := e.space.Detach(r.handle, r.Bytes())
	if e.gate.leave(); err != nil {
		return err
	}
	for {
		ruled, err := e.evict(r.handle, r.memory)
		if err != nil {
			return err.In("cannot detach the region yet, so its memory must stay valid")
		}
		select {
		case <-unused:
			e.space.Forget(r.handle)
			return nil
		case <-ruled:
		case <-ctx.Done():
			return fmt.Errorf("copies still use the region, so its memory must stay valid: %w", ctx.Err())
		}
	}
}

// evict stops what peers are writing to an attachment, since their pace is not
// ours to wait for. It fails if a rank that is out of the job can still reach the
// memory, and else returns a channel that the next verdict closes.
func (e *Engine) evict(h mem.Handle, m Memory) (<-chan struct{}, *fault.Error) {
	e.node.Lock()
	defer e.node.Unlock()
	for _, s := range e.sinks {
		if s != nil && s.open && s.dst.handle == h {
			s.mute(mem.Detached(e.rank))
		}
	}
	e.doomAll(h)
	if err := e.evictGrants(h); err != nil {
		return nil, err
	}
	for c := range e.running.All {
		if c.verdict != nil && (c.src.handle == h && c.from.Held() || c.dst.handle == h && c.to.Held()) {
			return nil, c.verdict
		}
	}
	if _, onGPU := m.GPU(); onGPU {
		return e.ruled, e.unshareBlocker()
	}
	return e.ruled, nil
}
