package engine

import (
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A copy between the GPUs of two ranks of a machine goes by CUDA IPC:
//
//  1. The source sends an Offer in place of the bytes, and keeps them pinned.
//  2. The destination opens the allocation, or has it open from before, and its GPU
//     fetches them (pull.go). So only a memory's owner ever writes it.
//  3. It acknowledges the item as it would any other. If it cannot open the
//     allocation it says so, and the source sends the bytes after all. A later copy
//     tries again (ipcfallback.go).
//  4. Before the source frees the allocation, it has the destination close it.

// sharing is the state of that. The node's lock guards all but calls.
type sharing struct {
	near func(rank int) bool
	// audiences holds who may have each of our allocations open, by serial number.
	audiences map[uint64]*audience
	// refusals holds the pairs whose destination has failed to open the last one that it tried.
	refusals map[memoryPair]*pairRefusals
	// told holds the causes of staging that have been reported.
	told map[ipcCause]bool

	imports map[importKey]*imported
	spare   fifo.FreeList[pull]
	// closed is set while imports are being closed, and is closed after them.
	closed chan struct{}
	// calls counts the goroutines that export allocations, and open and close imports.
	calls sync.WaitGroup
}

type memoryPair struct{ src, dstRank, dst int32 }

type audience struct {
	// export has no handle while exportRetry is failing. exporting is set during an attempt.
	export      device.Export
	exportRetry retry
	exporting   bool
	// readers are the GPUs that it was offered to, and ranks their owners.
	readers []reader
	ranks   []int
	// gone is set once they have been asked to close it, and is closed when all have.
	gone chan struct{}
}

func newSharing(near func(rank int) bool) sharing {
	return sharing{
		near: near, audiences: map[uint64]*audience{}, refusals: map[memoryPair]*pairRefusals{}, told: map[ipcCause]bool{},
		imports: map[importKey]*imported{},
	}
}

func (c *copyOp) memoryPair() memoryPair {
	return memoryPair{src: c.src.place.GPU, dstRank: c.dst.place.Rank, dst: c.dst.place.GPU}
}

// offer sends an Offer of a source that is pinned, if it can.
func (c *copyOp) offer() bool {
	e, s := c.engine, &c.engine.sharing
	if c.src.onHost() || c.dst.onHost() || c.kernel != 0 || c.bytes == 0 || !s.near(c.dst.rank()) {
		return false
	}
	a := c.audience()
	if !c.hasHandle(a) || !s.mayOffer(a, c.memoryPair()) {
		return false
	}
	if !slices.Contains(a.ranks, c.dst.rank()) {
		a.ranks = append(a.ranks, c.dst.rank())
	}
	export, within := &a.export, c.src.layout
	within.Offset += int64(c.from.Pointer() - export.Base)
	c.offered = append(within.Append(c.offered[:0]).Uint64(export.Process).Uint64(export.Serial).Uint64(uint64(export.Base)).Int64(export.Bytes), export.Handle[:]...)
	it := &c.item
	it.Source, it.Size, it.Entry, it.Packer, it.Direct, it.Exact = (*offer)(c), int64(len(c.offered)), c.Entry, nil, false, true
	e.node.Peer(c.dst.rank()).Send(wire.Offer, c.appendSpan(c.dst.append(e.node.Body())), it)
	return true
}

// audience returns that of the source's allocation, which must be pinned.
func (c *copyOp) audience() *audience {
	s := &c.engine.sharing
	export, err := c.from.Export()
	a := s.audiences[export.Serial]
	if a == nil {
		a = &audience{export: *export}
		s.audiences[export.Serial] = a
		if err != nil {
			a.exportRetry.failed()
			c.noteStaging(false, err)
		}
	}
	return a
}

// offer is how the link sees a copy that is offered.
type offer copyOp

func (o *offer) Pack(dst []byte, offset int64) { copy(dst, o.offered[offset:]) }
func (o *offer) Span(offset int64) []byte      { return o.offered[offset:] }

func (o *offer) Finished(err *fault.Error) {
	c := (*copyOp)(o)
	c.path = region.PathIPC
	if err == nil {
		c.offerTaken()
	}
	c.finishOrStream(err, (*copyOp).offerRefused)
}

// unshare is device.Options.Unshare.
func (e *Engine) unshare(serial uint64, stop <-chan struct{}) {
	e.node.Lock()
	a := e.sharing.audiences[serial]
	if a == nil {
		e.node.FlushAndUnlock()
		return
	}
	a.gone = make(chan struct{})
	for _, rank := range a.ranks {
		e.node.Peer(rank).Post(wire.Unshare, e.node.Body().Uint64(serial))
	}
	e.reviewAudience(serial)
	e.node.FlushAndUnlock()
	select {
	case <-a.gone:
	case <-stop:
	}
}

// dismiss takes ranks out of an audience that has been asked to leave.
func (e *Engine) dismiss(serial uint64, left func(rank int) bool) {
	if a := e.sharing.audiences[serial]; a != nil && a.gone != nil {
		if a.ranks = slices.DeleteFunc(a.ranks, left); len(a.ranks) == 0 {
			close(a.gone)
			delete(e.sharing.audiences, serial)
		}
	}
}

func (e *Engine) onUnshared(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	e.dismiss(r.Uint64(), func(rank int) bool { return rank == from.Rank() })
	return r.End()
}

// hasLetGo reports whether a rank has closed all our allocations without being asked.
func (e *Engine) hasLetGo(rank int) bool { return e.core.Confirmed(rank, e.rank, ledger.Drained) }

// unshareBlocker returns the verdict on a rank that may have an allocation open, and may
// never close it.
func (e *Engine) unshareBlocker() *fault.Error {
	for _, a := range e.sharing.audiences {
		for _, rank := range a.ranks {
			if e.core.Evicted(rank) && !e.hasLetGo(rank) {
				return e.core.LocalPairError(rank, rank)
			}
		}
	}
	return nil
}

// reviewAudiences stops waiting for ranks that cannot be asked, and have let go.
func (e *Engine) reviewAudiences() {
	for serial := range e.sharing.audiences {
		e.reviewAudience(serial)
	}
}

func (e *Engine) reviewAudience(serial uint64) {
	for _, rank := range e.sharing.audiences[serial].ranks {
		if e.node.Peer(rank).Dropped() && !e.hasLetGo(rank) {
			e.core.AskToConfirm(rank)
		}
	}
	e.dismiss(serial, e.hasLetGo)
}
