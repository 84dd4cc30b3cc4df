package engine

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/dma/mem"
)

// pin makes an end's memory accessible, and checks that the layout lies within it.
func (e *Engine) pin(ref *mem.Ref, at *end) *fault.Error {
	if err := e.space.Pin(ref, at.rank(), int(at.place.GPU), at.handle); err != nil {
		return err
	}
	if !at.layout.Fits(ref.Bytes) {
		ref.Release()
		return fault.New(fault.Handle, "%s lies outside its allocation of %d B on rank %d; the handle is damaged",
			at.layout.String(), ref.Bytes, at.rank())
	}
	return nil
}

func (e *Engine) pinBoth(p *plan, to, from *mem.Ref) *fault.Error {
	if p.pattern == nil {
		if err := e.pin(from, &p.src); err != nil {
			return err.In("source")
		}
	}
	if err := e.pin(to, &p.dst); err != nil {
		from.Release()
		return err.In("destination")
	}
	return nil
}

// release lets go of a copy's memory, and fails it if either end was freed.
func release(p *plan, to, from *mem.Ref) *fault.Error {
	switch dstIntact, srcIntact := to.Release(), from.Release(); {
	case !srcIntact:
		return mem.Freed(p.src.rank()).In("source")
	case !dstIntact:
		return mem.Freed(p.dst.rank()).In("destination")
	}
	return nil
}

func (e *Engine) moveUnguarded(p *plan, to, from *mem.Ref, at, n int64) {
	switch {
	case p.pattern != nil:
		p.pattern.Fill(to.Host, &p.dst.layout, at, n)
	case p.kernel != 0:
		e.combine(p.kernel, to.Host, &p.dst.layout, at, from.Host, &p.src.layout, at, n)
	default:
		layout.Copy(to.Host, &p.dst.layout, from.Host, &p.src.layout, at, n)
	}
}
