package engine

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/hostcopy"
	"github.com/sluice/sluice/internal/net/transport"
)

// This file is what the operations of other packages, such as collectives and messages, use of the engine. Its methods
// need the rank's lock, unless they say otherwise.

// A Part is a copy that belongs to another package's operation. It has a ledger entry, but no event and no place under
// -ll:inflight. It takes any path that a copy can, and can be started again once it has ended.
//
// A verdict stops the parts that it affects, before the functions of Core.OnVerdict that were registered after
// NewEngine run. A part that has not ended by then may never end, so its operation must be abandoned.
type Part struct {
	// Done gets the result once nothing accesses the part's memory. It may be called before StartPart returns.
	Done func(path region.Path, err *fault.Error)
	copy activeCopy
}

// StartPart starts a copy or a reduction that has been checked, for the operation that has the given ledger entry.
func (e *Engine) StartPart(p *Part, spec *datapath.Spec, of *ledger.Entry) {
	entry := e.Ledger.Open()
	entry.Info = ledger.Info{
		Kind: spec.Kind(), Requester: of.Requester, Number: of.Number, Label: of.Label, Span: of.Span,
		Src: spec.Src.Place, Dst: spec.Dst.Place, Dims: 1, Shape: [4]int64{spec.Bytes}, ElementBytes: 1,
	}
	entry.Raise(ledger.Partial)
	entry.Timeline = e.Ledger.Follow(&entry.Span, ledger.Piece)
	p.copy.Spec = *spec
	p.copy.start(e, p, entry)
}

// Running reports whether the part has started and not ended.
func (p *Part) Running() bool { return p.copy.inActive.Listed() }

// Stop ends a running part with err as soon as its path can.
func (p *Part) Stop(err *fault.Error) {
	if p.Running() {
		p.copy.stop(err)
	}
}

func (p *Part) finish(path region.Path, err *fault.Error) {
	p.copy.engine.Ledger.Close(p.copy.Entry)
	p.Done(path, err)
}

// Host returns what copies host memory on the calling goroutine. It needs no lock.
func (e *Engine) Host() *hostcopy.Copier { return e.host }

// RunUnlocked queues a job that may access other ranks' mapped memory. The job's Done must call EndUnlocked.
func (e *Engine) RunUnlocked(j progress.Job) {
	e.jobs++
	e.unlocked.Add(1)
	e.Node.Defer(j)
}

// EndUnlocked records the end of a job.
func (e *Engine) EndUnlocked() {
	e.jobs--
	e.unlocked.Done()
	if len(e.closedLinks) > 0 {
		e.confirm()
	}
}

// Separated reports whether a rank whose link a verdict has closed can no longer access this rank's memory, even where
// it has been given a handle. If that needs the rank's confirmation, Separated asks for it.
func (e *Engine) Separated(rank int) bool {
	reachesDirectly := e.config.MayShareMemory(e.Rank, rank) || e.Node.Peer(rank).Network() == transport.UCX
	if reachesDirectly && !e.Core.Confirmed(rank, e.Rank, copyConfirmations) {
		e.Core.AskToConfirm(rank)
		return false
	}
	return e.Core.Confirmed(e.Rank, rank, copyConfirmations)
}

// OnConfirmed registers a function to call whenever the result of Separated may have changed. The function must call
// Separated again for each rank that it still waits for.
func (e *Engine) OnConfirmed(f func()) { e.onConfirmed = append(e.onConfirmed, f) }

func (e *Engine) notifyConfirmed() {
	for _, f := range e.onConfirmed {
		f()
	}
}
