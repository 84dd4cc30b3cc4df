package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
)

// A streamWait is an operation that ends when the work on one of the application's CUDA streams has finished.
type streamWait struct {
	ops.Op
	engine   *Engine
	inEngine fifo.Link[*streamWait]
}

// Start implements ops.Body.
func (w *streamWait) Start() {
	w.Entry.Set(ledger.Started, ledger.OnKernel, ledger.NoPeer)
	w.engine.streamWaits.Push(&w.inEngine, w)
}

// Recycle implements ops.Body.
func (w *streamWait) Recycle() { w.engine.streamWaits.Remove(&w.inEngine) }

// Stop implements ops.Stopper. Nothing can stop a kernel.
func (*streamWait) Stop(*fault.Error) {}

// awaitStream launches a streamWait. It needs the lock, and releases it.
func (e *Engine) awaitStream(ctx context.Context, d *device.Device, stream gpu.Stream, ticket ops.Ticket) event.ID {
	w := &streamWait{engine: e}
	id := e.Core.Open(&w.Op, w, ledger.Stream, ticket)
	w.Entry.Dst = region.Place{Rank: int32(e.Rank), GPU: int32(d.Ordinal())}
	w.Entry.Span = ops.SpanOf(ctx)
	e.Core.Launch(&w.Op, nil)
	e.Node.FlushAndUnlock()
	finish := e.Node.QueueUnderLock(func(err error) {
		if err != nil {
			e.Core.Finish(&w.Op, e.GPUError(err).In(w.Name()))
		} else {
			e.Core.Finish(&w.Op, nil)
		}
	})
	if err := d.AfterStream(stream, finish); err != nil {
		finish(err)
	}
	return id
}

// RecordStream returns an event that fires once the work that is now on a stream has finished.
func (e *Engine) RecordStream(ctx context.Context, m region.Place, stream gpu.Stream) (id event.ID) {
	err := e.withGPU(m, "use a stream on", func(g *mem.GPU) *fault.Error {
		e.Node.Lock()
		ticket, err := e.Core.Admit(ctx, e.Rank, e.Rank, 0)
		if err != nil {
			e.Node.FlushAndUnlock()
			return err
		}
		id = e.awaitStream(ctx, g.Device, stream, ticket)
		return nil
	})
	if err != nil {
		return e.Refuse(ledger.Stream, Tag{}, err)
	}
	return id
}

// A streamHold is an operation that releases a held stream when it ends, whether its preconditions succeed or fail.
type streamHold struct {
	ops.Op
	core    *ops.Core
	release func()
}

func (h *streamHold) Start()   { h.core.Finish(&h.Op, nil) }
func (h *streamHold) Recycle() { h.release() }

// HoldStream makes the later work on a stream wait for events. If the stream cannot be held, the caller waits instead.
func (e *Engine) HoldStream(ctx context.Context, m region.Place, stream gpu.Stream, after []event.ID) error {
	var release func()
	err := e.withGPU(m, "use a stream on", func(g *mem.GPU) *fault.Error {
		if !g.CanHold() {
			return e.GPUError(g.CheckStream(stream))
		}
		e.Node.Lock()
		ticket, refusal := e.Core.Admit(ctx, e.Rank, e.Rank, 0)
		e.Node.FlushAndUnlock()
		if refusal != nil {
			return refusal
		}
		var err error
		release, err = g.Hold(stream)
		e.Node.Lock()
		defer e.Node.FlushAndUnlock()
		if release == nil {
			e.Core.ReturnTicket(ticket)
		} else {
			h := &streamHold{core: e.Core, release: release}
			e.Core.Open(&h.Op, h, ledger.Merge, ticket)
			h.Entry.Label = "HoldStream"
			e.Core.Launch(&h.Op, after)
		}
		return e.GPUError(err)
	})
	switch {
	case err != nil:
		return err.In("HoldStream")
	case release != nil:
		return nil
	}
	return e.Core.Wait(ctx, len(after), func(i int) event.ID { return after[i] })
}

// RunOnGPU runs f for the GPU task that has the context ctx. It returns only once the work that f has queued has
// finished, even if the task is canceled, because that work uses the task's memory.
func (e *Engine) RunOnGPU(ctx context.Context, ordinal int, f func(gpu.Stream)) error {
	g, refusal := e.useGPU(ordinal)
	if refusal != nil {
		return refusal
	}
	var failed error
	err := g.Run(f, func(stream gpu.Stream) {
		uncanceled := context.WithoutCancel(ctx)
		e.Node.Lock()
		failed = e.Core.WaitFor(uncanceled, e.awaitStream(ctx, g.Device, stream, e.Core.UncountedTicket()))
		if failure, ok := errors.AsType[*event.Failure](failed); ok {
			_ = e.Core.WaitFor(uncanceled, failure.Safe) // It fails only at Close.
		}
	})
	if err != nil {
		return cmp.Or(failed, error(e.GPUError(err)))
	}
	return failed
}
