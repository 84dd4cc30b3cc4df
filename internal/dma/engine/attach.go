package engine

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/dma/mem"
)

// Attach returns a region of memory that the application owns.
func (e *Engine) Attach(memory []byte, element arith.Element, shape []int) (region.Region, error) {
	r, bytes, err := region.New(e.HostMemory(), element, shape)
	if err != nil {
		return region.Region{}, err
	}
	if bytes != int64(len(memory)) {
		return region.Region{}, fault.New(fault.Invalid, "shape %v has %d elements, but the slice has %d; make them agree",
			shape, bytes/element.Bytes, int64(len(memory))/element.Bytes)
	}
	if err := e.enterOwn(r.Place, "attach"); err != nil {
		return region.Region{}, err
	}
	defer e.gate.leave()
	if r.Handle, err = e.space.Attach(memory); err != nil {
		return region.Region{}, err
	}
	return r, nil
}

// AttachGPU returns a region of a GPU's memory that the application owns.
func (e *Engine) AttachGPU(m region.Place, p gpu.Pointer, element arith.Element, shape []int) (region.Region, error) {
	r, bytes, err := region.New(m, element, shape)
	if err == nil {
		err = e.withGPU(m, "attach", func(g openDevice) (err *fault.Error) {
			r.Handle, err = e.space.AttachDevice(g.memory, p, bytes)
			return err
		})
	}
	if err != nil {
		return region.Region{}, err
	}
	return r, nil
}

// Detach ends an attached region, and returns once nothing touches its memory.
func (e *Engine) Detach(ctx context.Context, r *region.Region) error {
	if err := e.space.Check(r.Rank(), r.Handle); err != nil {
		return err
	}
	if err := e.enterOwn(r.Place, "detach"); err != nil {
		return err
	}
	unused, err := e.space.Detach(r.Handle, r.Bytes())
	if e.gate.leave(); err != nil {
		return err
	}
	for {
		ruled, err := e.evict(r.Handle, r.Place)
		if err != nil {
			return err.In("cannot detach the region yet, so its memory must stay valid")
		}
		select {
		case <-unused:
			e.space.FinishDetach(r.Handle)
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
func (e *Engine) evict(h region.Handle, m region.Place) (<-chan struct{}, *fault.Error) {
	e.node.Lock()
	defer e.node.FlushAndUnlock()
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
	if !m.OnHost() {
		return e.ruled, e.unshareBlocker()
	}
	return e.ruled, nil
}
