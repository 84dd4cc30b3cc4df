package engine

import (
	"context"
	"errors"
	"log/slog"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/gpu/device"
)

// These bound one batch of a copy between memories that a GPU can address, so that it
// is soon listed and the watchdog sees it make progress.
const (
	batchBlocks = 4096
	batchBytes  = 1 << 30
)

// A side is one end of some transfers: a position in a layout at an address.
type side struct {
	base     gpu.Pointer
	layout   *layout.Layout
	position int64
}

// appendTransfers adds what moves some bytes between two sides, or as many as some
// blocks hold, and moves both sides past them.
func appendTransfers(list []device.Transfer, kind device.Kind, dst, src *side, bytes int64, blocks int) []device.Transfer {
	// What the list has already may lie in other allocations, or have to come first.
	added := device.Transfers(list[len(list):])
	for stop := dst.position + bytes; dst.position < stop && blocks > 0; blocks-- {
		b := layout.NextBlock(dst.layout, dst.position, src.layout, src.position, stop-dst.position)
		dst.position += b.Bytes()
		src.position += b.Bytes()
		added = added.Append(device.Transfer{
			Kind: kind, Dst: dst.base + gpu.Pointer(b.Dst), Src: src.base + gpu.Pointer(b.Src),
			Width: b.Width, Rows: b.Rows, DstPitch: b.DstPitch, SrcPitch: b.SrcPitch,
		})
	}
	return append(list, added...)
}

// nextBatch sets batch to the next part of a copy of some bytes, and returns its end.
func nextBatch(batch *device.Batch, kind device.Kind, dst, src side, bytes int64) int64 {
	batch.Transfers = appendTransfers(batch.Transfers[:0], kind, &dst, &src, min(bytes-dst.position, batchBytes), batchBlocks)
	return dst.position
}

// stageTransfers adds to batch what moves the bytes of a pinned buffer, in the
// given direction, from or to a GPU.
func stageTransfers(batch *device.Batch, kind device.Kind, buffer []byte, onGPU side) {
	dense := layout.Dense(int64(len(buffer)))
	host := side{base: gpu.HostPointer(buffer), layout: &dense}
	dst, src := &onGPU, &host
	if kind == device.DeviceToHost {
		dst, src = src, dst
	}
	spare := batch.Transfers[len(batch.Transfers):]
	batch.Extend(appendTransfers(spare, kind, dst, src, dense.Run, len(buffer)), onGPU.base)
}

// give gives a batch to a GPU. Its Done must come from whenDone.
func (e *Engine) give(device *device.Device, batch *device.Batch) {
	if e.gpuLog.Enabled(context.Background(), slog.LevelDebug) {
		e.gpuLog.Debug("batch submitted", "gpu", device.Ordinal(), "transfers", len(batch.Transfers))
	}
	e.ledger.GPU.Given.Add(1)
	device.Submit(batch)
}

// whenDone returns the Done of a batch that has f called, with the lock.
func (e *Engine) whenDone(f func(*fault.Error)) func(error) {
	return e.node.Locked(func(err error) {
		if e.ledger.GPU.Finished.Add(1); err != nil {
			f(e.gpuError(err))
		} else {
			f(nil)
		}
	})
}

func (e *Engine) gpuError(err error) *fault.Error {
	if errors.Is(err, device.ErrCapturing) {
		return fault.New(fault.Invalid, "rank %d: %w", e.rank, err)
	}
	return fault.FromGPU(e.rank, err)
}

// A deviceRun is what a copyOp needs for the GPU. It stays with the copyOp.
type deviceRun struct {
	batch  device.Batch
	kind   device.Kind
	device *device.Device
}

func (c *copyOp) deviceRun() *deviceRun {
	if c.onDevice == nil {
		c.onDevice = &deviceRun{batch: device.Batch{Done: c.engine.whenDone(c.batchDone)}}
	}
	return c.onDevice
}

func (c *copyOp) startDevice() *fault.Error {
	if err := c.engine.pinBoth(&c.plan, &c.to, &c.from); err != nil {
		return err
	}
	run := c.deviceRun()
	switch {
	case c.dst.onHost():
		run.kind, run.device, c.path = device.DeviceToHost, c.from.Device(), region.PathHostGPU
	case c.src.onHost():
		run.kind, run.device, c.path = device.HostToDevice, c.to.Device(), region.PathHostGPU
	default:
		run.kind, run.device, c.path = device.DeviceToDevice, c.to.Device(), c.engine.pathBetween(c.dst.place.GPU, c.src.place.GPU)
	}
	c.Entry.Set(ledger.Started, ledger.OnGPU, ledger.NoPeer)
	c.next = 0
	c.submitBatch()
	return nil
}

func (c *copyOp) submitBatch() {
	if c.next == c.bytes || c.err != nil {
		c.finish(c.err)
		return
	}
	run := c.onDevice
	dst := side{base: c.to.Pointer(), layout: &c.dst.layout, position: c.next}
	src := side{base: c.from.Pointer(), layout: &c.src.layout, position: c.next}
	c.next = nextBatch(&run.batch, run.kind, dst, src, c.bytes)
	if c.to.MayFault() || c.from.MayFault() {
		c.touchThenGive(dst.position)
		return
	}
	c.engine.give(run.device, &run.batch)
}

func (c *copyOp) batchDone(err *fault.Error) {
	if c.err == nil {
		c.err = err
	}
	c.submitBatch()
}
