package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
)

// GPUPointer returns where a region of one of this rank's GPUs lies.
func (e *Engine) GPUPointer(r *region.Region) (first gpu.Pointer, strides []int, _ error) {
	err := e.space.Check(r.Rank(), r.Handle)
	if err == nil {
		err = e.withGPU(r.Place, "address", func(openDevice) *fault.Error {
			var (
				at  end
				ref mem.Ref
			)
			at.fold(r)
			err := e.pin(&ref, &at)
			if err == nil {
				first = ref.Pointer() + gpu.Pointer(at.layout.Offset)
				ref.Release()
			}
			return err
		})
	}
	if err != nil {
		return 0, nil, err
	}
	for _, stride := range r.Strides[:r.Dims] {
		strides = append(strides, int(stride))
	}
	return first, strides, nil
}

// A streamWait is an operation that ends with the work on one of the application's streams.
type streamWait struct {
	ops.Op
	engine   *Engine
	inEngine fifo.Link[*streamWait]
}

// Start implements ops.Body.
func (w *streamWait) Start() {
	w.Entry.Set(ledger.Started, ledger.OnKernel, ledger.NoPeer)
	w.engine.streams.Push(&w.inEngine, w)
}

// Recycle implements ops.Body.
func (w *streamWait) Recycle() { w.engine.streams.Remove(&w.inEngine) }

// Stop implements ops.Stopper. Nothing can stop a kernel.
func (*streamWait) Stop(*fault.Error) {}

// end needs the lock.
func (w *streamWait) end(err error) {
	e := w.engine
	if err != nil {
		e.core.Finish(&w.Op, e.gpuError(err).In(w.Name()))
	} else {
		e.core.Finish(&w.Op, nil)
	}
}

func (e *Engine) ruleStreams(r *ops.Verdict) {
	if r.Affects(e.rank, e.rank) {
		for _, w := range e.streams.Values() {
			w.GiveUp(r.Err)
			e.core.Disown(&w.Op)
		}
	}
}

// awaitStream needs the lock, and releases it.
func (e *Engine) awaitStream(ctx context.Context, device *device.Device, stream gpu.Stream, ticket ops.Ticket) event.ID {
	w := &streamWait{engine: e}
	id := e.core.Open(&w.Op, w, ledger.Stream, ticket)
	w.Entry.Dst, w.Entry.Span = region.Place{Rank: int32(e.rank), GPU: int32(device.Ordinal())}, ops.SpanOf(ctx)
	e.core.Launch(&w.Op, nil)
	e.node.FlushAndUnlock()
	end := e.node.Locked(w.end)
	if err := device.Follow(stream, end); err != nil {
		end(err)
	}
	return id
}

// admitStream takes the lock, and keeps it unless it fails.
func (e *Engine) admitStream(ctx context.Context) (ops.Ticket, *fault.Error) {
	e.node.Lock()
	ticket, err := e.core.Admit(ctx, e.rank, e.rank, 0)
	if err != nil {
		e.node.FlushAndUnlock()
	}
	return ticket, err
}

// RecordStream returns an event that fires once the work now on a stream has finished.
func (e *Engine) RecordStream(ctx context.Context, m region.Place, stream gpu.Stream) (id event.ID) {
	if err := e.withGPU(m, "use a stream on", func(g openDevice) *fault.Error {
		ticket, err := e.admitStream(ctx)
		if err == nil {
			id = e.awaitStream(ctx, g.Device, stream, ticket)
		}
		return err
	}); err != nil {
		return e.Refuse(ledger.Stream, Tag{}, err)
	}
	return id
}

// A hold is an operation that lets a stream go on, however it ends.
type hold struct {
	ops.Op
	core *ops.Core
	open func()
}

func (h *hold) Start()   { h.core.Finish(&h.Op, nil) }
func (h *hold) Recycle() { h.open() }

// HoldStream makes the later work on a stream wait for events.
func (e *Engine) HoldStream(ctx context.Context, m region.Place, stream gpu.Stream, after []event.ID) error {
	held := false
	if err := e.withGPU(m, "use a stream on", func(g openDevice) *fault.Error {
		if !g.CanHold() {
			if err := g.CheckStream(stream); err != nil {
				return e.gpuError(err)
			}
			return nil
		}
		ticket, failure := e.admitStream(ctx)
		if failure != nil {
			return failure
		}
		e.node.FlushAndUnlock()
		open, err := g.Hold(stream)
		if err != nil {
			failure = e.gpuError(err)
		}
		e.node.Lock()
		defer e.node.FlushAndUnlock()
		if held = open != nil; !held {
			e.core.ReturnTicket(ticket)
			return failure
		}
		h := &hold{core: e.core, open: open}
		e.core.Open(&h.Op, h, ledger.Merge, ticket)
		h.Entry.Label = "HoldStream"
		e.core.Launch(&h.Op, after)
		return failure
	}); err != nil {
		return err.In("HoldStream")
	}
	if held {
		return nil
	}
	return e.core.Wait(ctx, len(after), func(i int) event.ID { return after[i] })
}

// RunOnGPU is for a GPU task, whose context ctx is. It returns once the work that f has
// queued has finished, even if the task is canceled: until then its memory is in use.
func (e *Engine) RunOnGPU(ctx context.Context, ordinal int, f func(gpu.Stream)) error {
	g, refusal := e.openGPU(ordinal)
	if refusal != nil {
		return refusal
	}
	var failed error
	err := g.Run(f, func(stream gpu.Stream) {
		patient := context.WithoutCancel(ctx)
		e.node.Lock()
		failed = e.core.WaitFor(patient, e.awaitStream(ctx, g.Device, stream, e.core.UncountedTicket()))
		if failure, ok := errors.AsType[*event.Failure](failed); ok {
			_ = e.core.WaitFor(patient, failure.Safe) // It fails only at Close.
		}
	})
	if err != nil {
		return cmp.Or(failed, error(e.gpuError(err)))
	}
	return failed
}
