package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
)

// maxFillBytes keeps the value of a fill within a frame.
const maxFillBytes = 2048

// A Tag is wiring for package runtime: what a caller adds to an operation.
type Tag struct {
	Label string
	// Record, unless it is nil, is set before the operation succeeds.
	Record *region.Path
}

func (t Tag) record(path region.Path) {
	if t.Record != nil {
		*t.Record = path
	}
}

// Copy submits a copy.
func (e *Engine) Copy(ctx context.Context, dst, src *region.Region, after []event.ID, tag Tag) event.ID {
	if e.copyUnplanned(ctx, dst, src, after) {
		tag.record(memcpyPath(dst.Place.Rank, src.Place.Rank))
		return event.ID{}
	}
	return e.planAndSubmit(ctx, dst, src, after, tag)
}

func (e *Engine) planAndSubmit(ctx context.Context, dst, src *region.Region, after []event.ID, tag Tag) event.ID {
	var p plan
	if err := e.plan(&p, dst, src); err != nil {
		return e.Refuse(ledger.Copy, tag, err)
	}
	return e.submit(ctx, &p, src, after, tag)
}

// Reduce submits a copy that combines src into dst.
func (e *Engine) Reduce(ctx context.Context, dst, src *region.Region, kernel arith.Kernel, after []event.ID, tag Tag) event.ID {
	p := plan{kernel: kernel}
	err := e.plan(&p, dst, src)
	if err == nil {
		err = cmp.Or(dst.CheckType(kernel.Element()), src.CheckType(kernel.Element()))
	}
	if err != nil {
		return e.Refuse(ledger.Reduction, tag, err)
	}
	return e.submit(ctx, &p, src, after, tag)
}

// Fill submits a fill of dst with an element, which it does not keep.
func (e *Engine) Fill(ctx context.Context, dst *region.Region, element []byte, class arith.Class, after []event.ID, tag Tag) event.ID {
	err := e.check("destination", dst)
	if err == nil {
		err = dst.CheckValue(element, class)
	}
	if element = shortest(element); err == nil && len(element) > maxFillBytes {
		err = fault.New(fault.Invalid, "the value has %d B, and the limit is %d unless all are the same; fill its fields one by one", len(element), maxFillBytes)
	}
	if err != nil {
		return e.Refuse(ledger.Fill, tag, err)
	}
	var p plan
	p.dst.fold(dst)
	p.asFill(element)
	return e.submit(ctx, &p, dst, after, tag)
}

// shortest returns one byte of an element whose bytes are all the same.
func shortest(element []byte) []byte {
	for _, b := range element {
		if b != element[0] {
			return element
		}
	}
	return element[:1]
}

// Refuse returns the failed event of an operation that was not submitted.
func (e *Engine) Refuse(kind ledger.Kind, tag Tag, err *fault.Error) event.ID {
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	return e.refuse(kind, tag, err)
}

func (e *Engine) refuse(kind ledger.Kind, tag Tag, err *fault.Error) event.ID {
	name := kind.String()
	if tag.Label != "" {
		name += fmt.Sprintf(" %q", tag.Label)
	}
	return e.core.Failed(err.In(fmt.Sprintf("%s (requested by rank %d)", name, e.rank)))
}

// submit takes the shape that it reports from a region.
func (e *Engine) submit(ctx context.Context, p *plan, shape *region.Region, after []event.ID, tag Tag) event.ID {
	trail := e.ledger.Sample(ctx, p.kind(), "")
	if trail == nil {
		moved, err := e.copyInstantly(ctx, p, after)
		if moved {
			tag.record(p.memcpyPath())
			return event.ID{}
		}
		if err != nil {
			return e.failInstant(p.kind(), tag, err)
		}
	}
	id := e.admit(ctx, p, shape, after, tag, trail)
	e.logs.Sync()
	return id
}

// failInstant returns the failed event of an operation that its caller began.
func (e *Engine) failInstant(kind ledger.Kind, tag Tag, err *fault.Error) event.ID {
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	e.ledger.Copies.Started.Add(1)
	e.ledger.Copies.Failed.Add(1)
	return e.refuse(kind, tag, err)
}

func (e *Engine) admit(ctx context.Context, p *plan, shape *region.Region, after []event.ID, tag Tag, trail *ledger.Timeline) event.ID {
	span := ops.SpanOf(ctx)
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	ticket, err := e.core.Admit(ctx, p.src.rank(), p.dst.rank(), p.heldBytes())
	if err != nil {
		e.ledger.Refused(trail, err)
		return e.refuse(p.kind(), tag, err)
	}
	c := e.spare.Get()
	c.plan, c.engine, c.tag = *p, e, tag
	id := e.core.Open(&c.Op, c, p.kind(), ticket)
	describe(&c.Entry.Info, p.dst.place, p.src.place, shape)
	c.Entry.Label = tag.Label
	c.Entry.Trace(span, trail)
	e.core.Launch(&c.Op, after)
	return id
}

func describe(info *ledger.Info, dst, src region.Place, shape *region.Region) {
	info.Src, info.Dst = src, dst
	info.Dims, info.Shape, info.ElementBytes = uint8(shape.Dims), shape.Shape, shape.ElementBytes
}
