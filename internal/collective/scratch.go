package collective

import (
	"math/bits"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/datapath"
)

const (
	minScratchBytes = 128 << 10
	// maxSpareScratchBytes is how much scratch memory a rank keeps between transfers. New pages would cost a transfer
	// of a few MiB more than its copies do.
	maxSpareScratchBytes = 16 << 20
)

// A scratch is host memory for the partial results of a transfer. It is zero if the transfer has none.
type scratch struct {
	datapath.End
	// allocating is set during the job that allocates it.
	allocating bool
}

// startTransfer gets the scratch memory of a transfer whose turn has come, and then starts its tracks.
func (c *call) startTransfer() {
	e, t := c.engine, c.transfer
	bytes := t.plan.ScratchBytes()
	if bytes == 0 || t.stopped() {
		t.startTracks()
		return
	}
	if at := slices.IndexFunc(e.spareScratch, func(s scratch) bool { return s.Layout.Run >= bytes }); at >= 0 {
		t.scratch = e.spareScratch[at]
		e.spareScratch = slices.Delete(e.spareScratch, at, at+1)
		t.startTracks()
		return
	}
	t.scratch.allocating, t.running = true, 1
	c.show(ledger.Started, ledger.OnCopier, ledger.NoPeer)
	e.dma.RunUnlocked(&allocation{transfer: t, bytes: 1 << bits.Len64(uint64(max(bytes, minScratchBytes)-1))})
}

// An allocation is the progress.Job that allocates a transfer's scratch memory.
type allocation struct {
	transfer *transfer
	bytes    int64
	result   datapath.End
	err      *fault.Error
}

func (a *allocation) Run() { a.result, a.err = a.transfer.call.engine.dma.AllocScratch(a.bytes) }

func (a *allocation) Done() {
	t, e := a.transfer, a.transfer.call.engine
	t.scratch = scratch{End: a.result}
	t.fail(a.err.In("scratch memory"))
	t.startTracks()
	e.dma.EndUnlocked()
}

// releaseScratch keeps a transfer's scratch memory for a later one, and frees the oldest that does not fit the limit.
func (e *Engine) releaseScratch(s *scratch) {
	if s.Layout.Run == 0 {
		return
	}
	e.spareScratch = slices.Insert(e.spareScratch, 0, *s)
	*s = scratch{}
	kept := int64(0)
	e.spareScratch = slices.DeleteFunc(e.spareScratch, func(s scratch) bool {
		kept += s.Layout.Run
		if kept > maxSpareScratchBytes {
			e.dma.FreeScratch(s.End)
		}
		return kept > maxSpareScratchBytes
	})
}
