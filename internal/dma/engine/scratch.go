package engine

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/layout"
)

// This file gives other packages contiguous host memory for their parts. The application never sees it.

// AllocScratch returns memory that does not count against -ll:csize. Call it in a job of RunUnlocked.
func (e *Engine) AllocScratch(bytes int64) (datapath.End, *fault.Error) {
	h, err := e.Space.AllocUncounted(bytes)
	if err != nil {
		return datapath.End{}, err
	}
	return datapath.End{Place: e.HostMemory(), Handle: h, Layout: layout.Dense(bytes)}, nil
}

// FreeScratch frees what AllocScratch has returned. It needs the lock, and leaves the slow work to a job.
func (e *Engine) FreeScratch(memory datapath.End) { e.RunUnlocked(&freeJob{e, memory}) }

type freeJob struct {
	engine *Engine
	memory datapath.End
}

func (j *freeJob) Run() { j.engine.Space.FreeUncounted(j.memory.Handle, j.memory.Layout.Run) }

func (j *freeJob) Done() {
	j.engine.rdma.Retire(j.memory.Handle)
	j.engine.EndUnlocked()
}

// AttachOwn makes Go memory the end of copies, until DetachOwn. Both need the lock.
func (e *Engine) AttachOwn(memory []byte) (datapath.End, *fault.Error) {
	h, err := e.Space.Attach(memory)
	if err != nil {
		return datapath.End{}, err
	}
	return datapath.End{Place: e.HostMemory(), Handle: h, Layout: layout.Dense(int64(len(memory)))}, nil
}

// DetachOwn makes later copies fail. It does not wait for earlier ones, whose pins keep the memory alive.
func (e *Engine) DetachOwn(h region.Handle, bytes int64) {
	_, _ = e.Space.Detach(h, bytes) // It is a whole attachment of this rank, so this cannot fail.
	e.Space.FinishDetach(h)
	e.rdma.Retire(h)
}
