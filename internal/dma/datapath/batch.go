package datapath

import (
	"context"
	"errors"
	"log/slog"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/gpu/device"
)

// These bound one batch, so that it is quick to build and the watchdog sees a large copy make progress.
const (
	MaxBatchBlocks = 4096
	maxBatchBytes  = 1 << 30
)

// A GPUCursor is a position in a layout that starts at an address which a GPU can use.
type GPUCursor struct {
	Base     gpu.Pointer
	Layout   *layout.Layout
	Position int64
}

// ForGPU returns the cursor as a GPU sees it.
func (c Cursor) ForGPU() GPUCursor { return GPUCursor{c.Ref.Pointer(), c.Layout, c.Position} }

// AppendTransfers appends the transfers for the next bytes, up to maxBlocks of layout.Block, and advances both cursors.
func AppendTransfers(list []device.Transfer, kind device.Kind, dst, src *GPUCursor, bytes int64, maxBlocks int) []device.Transfer {
	// Merge nothing with the earlier transfers: they may lie in other allocations, or have to run first.
	added := device.Transfers(list[len(list):])
	for stop := dst.Position + bytes; dst.Position < stop && maxBlocks > 0; maxBlocks-- {
		b := layout.NextBlock(dst.Layout, dst.Position, src.Layout, src.Position, stop-dst.Position)
		dst.Position += b.Bytes()
		src.Position += b.Bytes()
		added = added.Append(device.Transfer{
			Kind: kind, Dst: dst.Base + gpu.Pointer(b.Dst), Src: src.Base + gpu.Pointer(b.Src),
			Width: b.Width, Rows: b.Rows, DstPitch: b.DstPitch, SrcPitch: b.SrcPitch,
		})
	}
	return append(list, added...)
}

// NextBatch sets batch to the next part of a copy of totalBytes, and returns the position after that part.
func NextBatch(batch *device.Batch, kind device.Kind, dst, src GPUCursor, totalBytes int64) int64 {
	batch.Transfers = AppendTransfers(batch.Transfers[:0], kind, &dst, &src, min(totalBytes-dst.Position, maxBatchBytes), MaxBatchBlocks)
	return dst.Position
}

// SubmitBatch gives a batch to a GPU. The batch's Done must come from WhenDone.
func (e *Env) SubmitBatch(d *device.Device, batch *device.Batch) {
	if e.GPULog.Enabled(context.Background(), slog.LevelDebug) {
		e.GPULog.Debug("batch submitted", "gpu", d.Ordinal(), "transfers", len(batch.Transfers))
	}
	e.Ledger.GPU.Given.Add(1)
	d.Submit(batch)
}

// WhenDone returns a Batch.Done function that makes f run with the lock held. WhenDone itself needs no lock.
func (e *Env) WhenDone(f func(*fault.Error)) func(error) {
	return e.Node.QueueUnderLock(func(err error) {
		e.Ledger.GPU.Finished.Add(1)
		f(e.GPUError(err))
	})
}

// GPUError converts an error of one of this rank's GPUs. It returns nil for nil, and needs no lock.
func (e *Env) GPUError(err error) *fault.Error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, device.ErrCapturing):
		return fault.New(fault.Invalid, "rank %d: %w", e.Rank, err)
	}
	return fault.FromGPU(e.Rank, err)
}
