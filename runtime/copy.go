package runtime

import (
	"context"
	"reflect"
	"unsafe"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/engine"
)

// Copy starts to copy src to dst, and returns an event that fires when the bytes
// are visible at dst. Until then, change neither and do not read dst.
//
// The regions may be on any ranks; the bytes do not pass through this one. They
// must not overlap, and must have the same element type and the same shape, apart
// from dimensions of extent 1. Copies are not ordered, except by [After].
//
// Copy blocks while -ll:inflight operations are unfinished. ctx bounds only that
// wait. A copy that is refused, for that or any reason, returns a failed event.
func (rt *Runtime) Copy(ctx context.Context, dst, src dma.Region, options ...OpOption) Event {
	if len(options) == 0 {
		return rt.submitted(rt.engine.Copy(ctx, openRegion(&dst), openRegion(&src), nil, engine.Tag{}))
	}
	s, after := resolve(options, make([]event.ID, 0, usualPreconditions))
	return rt.submitted(rt.engine.Copy(ctx, openRegion(&dst), openRegion(&src), after, s.Tag))
}

// CopyFields copies each srcs[i] to dsts[i], as one operation that is otherwise like Copy. With [Field] it turns an
// array of structs into a struct of arrays, and back. All sources must lie in one memory, and all destinations in one.
func (rt *Runtime) CopyFields(ctx context.Context, dsts, srcs []dma.Region, options ...OpOption) Event {
	t, err := rt.engine.PlanFields(openRegions(dsts), openRegions(srcs))
	return rt.start(ctx, t, err, options)
}

// CopyBlocks copies any number of runs of rows, as one operation that is otherwise
// like Copy. The regions may differ in their first dimension. They may also be the
// same region, if no row is both read and written. A row that is written twice ends
// with bytes of either source. CopyBlocks does not keep blocks.
func (rt *Runtime) CopyBlocks(ctx context.Context, dst, src dma.Region, blocks []dma.Block, options ...OpOption) Event {
	t, err := rt.engine.PlanBlocks(openRegion(&dst), openRegion(&src), blocks)
	return rt.start(ctx, t, err, options)
}

// Gather copies row index[i] of src to row i of dst, for every row of dst. A row is
// as for [dma.Block]. The index is a region of int32, int64 or int in any memory, and
// is read once the preconditions have fired. If an entry is out of range, no byte
// moves. Gather is otherwise like Copy.
func (rt *Runtime) Gather(ctx context.Context, dst, src, index dma.Region, options ...OpOption) Event {
	t, err := rt.engine.PlanIndexed(*openRegion(&dst), *openRegion(&src), *openRegion(&index), false)
	return rt.start(ctx, t, err, options)
}

// Scatter copies row i of src to row index[i] of dst, for every row of src. A row that
// is written twice ends with bytes of either source. It is otherwise like Gather.
func (rt *Runtime) Scatter(ctx context.Context, dst, src, index dma.Region, options ...OpOption) Event {
	t, err := rt.engine.PlanIndexed(*openRegion(&dst), *openRegion(&src), *openRegion(&index), true)
	return rt.start(ctx, t, err, options)
}

func (rt *Runtime) start(ctx context.Context, t *engine.Transfer, err *fault.Error, options []OpOption) Event {
	s, after := resolve(options, make([]event.ID, 0, usualPreconditions))
	if err != nil {
		return Event{rt.engine.Refuse(ledger.Copy, s.Tag, err)}
	}
	return rt.submitted(rt.engine.Start(ctx, t, after, s.Tag))
}

// submitted returns the event of a copy, after waiting for the log lines about it to be written.
func (rt *Runtime) submitted(id event.ID) Event {
	if id != (event.ID{}) {
		rt.syncLogs()
	}
	return Event{id}
}

// syncLogs is kept out of line so that submitted is small enough to be inlined.
//
//go:noinline
func (rt *Runtime) syncLogs() { rt.logs.Sync() }

// Fill sets every element of a region of any rank to a value, and is otherwise like
// Copy. Only the value crosses the network. T must be the type of the region's
// elements, and have at most 2,048 bytes unless all of them are the same. For floats write
// 1.0, not 1. T may differ from an integer element type in signedness, if the value fits both types.
func Fill[T any](ctx context.Context, rt *Runtime, dst dma.Region, value T, options ...OpOption) Event {
	s, after := resolve(options, make([]event.ID, 0, usualPreconditions))
	if err := checkElement(reflect.TypeFor[T]()); err != nil {
		return Event{rt.engine.Refuse(ledger.Fill, s.Tag, err)}
	}
	class := arith.ElementOf(reflect.TypeFor[T]()).Class
	return rt.submitted(rt.engine.Fill(ctx, openRegion(&dst), unsafe.Slice((*byte)(unsafe.Pointer(&value)), unsafe.Sizeof(value)), class, after, s.Tag))
}
