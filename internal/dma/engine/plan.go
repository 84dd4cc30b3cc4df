package engine

import (
	"math"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/net/wire"
)

// An end is the source or the destination of a copy, with its dimensions folded.
type end struct {
	place  region.Place
	handle region.Handle
	layout layout.Layout
}

func (e *end) rank() int    { return int(e.place.Rank) }
func (e *end) onHost() bool { return e.place.GPU == region.Host }

func (e *end) fold(r *region.Region) {
	e.place, e.handle = r.Place, r.Handle
	e.layout.Fold(r.Offset, r.ElementBytes, r.Shape[:r.Dims], r.Strides[:r.Dims])
}

// append encodes all but the rank.
func (e *end) append(b wire.Body) wire.Body {
	return e.layout.Append(mem.AppendHandle(b.Int32(e.place.GPU), e.handle))
}

func (e *end) read(r *wire.Reader, rank int) {
	e.place = region.Place{Rank: int32(rank), GPU: r.Int32()}
	e.handle = mem.ReadHandle(r)
	e.layout.Read(r)
}

// A plan is a copy that has been checked and folded.
type plan struct {
	dst, src end
	bytes    int64
	// pattern is set for a fill, whose src is only its dst's place, and kernel for
	// a reduction.
	pattern *layout.Pattern
	kernel  arith.Kernel
}

// asFill completes a plan that has its dst.
func (p *plan) asFill(element []byte) {
	p.src, p.bytes = end{place: p.dst.place}, p.dst.layout.Bytes()
	p.pattern = new(layout.NewPattern(element, p.bytes))
}

func (p *plan) kind() ledger.Kind {
	switch {
	case p.pattern != nil:
		return ledger.Fill
	case p.kernel != 0:
		return ledger.Reduction
	}
	return ledger.Copy
}

// heldBytes is the memory that the plan refers to.
func (p *plan) heldBytes() int {
	if p.pattern == nil {
		return 0
	}
	return p.pattern.Bytes()
}

// append encodes the plan for the rank of its source.
func (p *plan) append(b wire.Body) wire.Body {
	b = p.dst.append(b.Int32(p.dst.place.Rank))
	if p.pattern != nil {
		return append(b.Uint32(uint32(len(p.pattern.Element()))), p.pattern.Element()...)
	}
	return p.src.append(b.Uint32(0)).Uint8(uint8(p.kernel))
}

// readPlan repeats the requester's checks, which only a broken one fails.
func (e *Engine) readPlan(p *plan, r *wire.Reader) {
	sound := func(at *end) bool { return e.space.Check(at.rank(), at.handle) == nil && at.layout.Fits(math.MaxInt64) }
	p.dst.read(r, int(r.Int32()))
	element := r.Text()
	if !sound(&p.dst) || len(element) > 0 && p.dst.rank() != e.rank {
		r.Fail()
		return
	}
	if len(element) > 0 {
		p.asFill(element)
		return
	}
	p.src.read(r, e.rank)
	p.bytes, p.kernel = p.dst.layout.Bytes(), arith.Kernel(r.Uint8())
	if !sound(&p.src) || p.src.layout.Bytes() != p.bytes || !p.src.takes(p.kernel) || !p.dst.takes(p.kernel) {
		r.Fail()
	}
}

// takes reports whether a kernel, which may be none, can be applied to the end.
func (e *end) takes(k arith.Kernel) bool {
	return k == 0 || k.Valid() && e.layout.Run%int64(k.ElementBytes()) == 0
}

func (e *Engine) check(role string, r *region.Region) *fault.Error {
	if err := e.space.Check(r.Rank(), r.Handle); err != nil {
		return err.In(role)
	}
	return nil
}

func (e *Engine) plan(p *plan, dst, src *region.Region) *fault.Error {
	if err := e.check("destination", dst); err != nil {
		return err
	}
	if err := e.check("source", src); err != nil {
		return err
	}
	if err := region.CheckSameElements(dst, src); err != nil {
		return err
	}
	if !dst.SameShape(src, 0) {
		return fault.New(fault.Invalid, "the source is %v but the destination is %v; their shapes must match, so take a Sub of the larger, or a Transpose", *src, *dst)
	}
	if dst.Overlaps(src) {
		return fault.New(fault.Invalid, "the source and the destination overlap in one allocation on %v; copy through a third region", dst.Place)
	}
	p.dst.fold(dst)
	p.src.fold(src)
	p.bytes = p.src.layout.Bytes()
	return nil
}
