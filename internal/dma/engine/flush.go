package engine

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/link"
)

// A flush keeps a peer's item unacknowledged until its RDMA writes are visible to a GPU's
// kernels. The copy's event may open a held stream, whose work CUDA does not order after them.
type flush struct {
	engine *Engine
	peer   *link.Peer
	item   uint64
	batch  device.Batch
}

// unholdWhenVisible undoes the Hold of an item whose RDMA writes have ended. device is nil
// if none went to a GPU.
func (e *Engine) unholdWhenVisible(peer *link.Peer, item uint64, device *device.Device) {
	if device == nil || !device.NeedsFlush() {
		peer.Unhold(item)
		return
	}
	f := e.spareFlushes.Get()
	if f.batch.Done == nil {
		f.batch.Done = e.whenDone(f.done)
	}
	f.engine, f.peer, f.item = e, peer, item
	e.ledger.GPU.Given.Add(1)
	device.Flush(&f.batch)
}

func (f *flush) done(err *fault.Error) {
	e := f.engine
	if err != nil {
		f.peer.Reject(f.item, err.In("destination"))
	}
	f.peer.Unhold(f.item)
	e.spareFlushes.Put(f)
	e.confirm()
}
