package dma

import (
	"time"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/fifo"
	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/internal/wire"
)

// Network is wiring for package runtime. Its zero value has no remote writes.
type Network struct {
	Registrar transport.Registrar
	// Reaches reports whether a rank is likely to be connected by it.
	Reaches func(rank int) bool
	// BindCUDA lets it be handed the memory of GPUs.
	BindCUDA bool
}

// writing is the state of remote writes. The node's lock guards it.
type writing struct {
	Network
	// refused holds the pairs for which a write has not been possible.
	refused map[memoryPair]bool
	// told holds whether that has been said, by whether a GPU was involved.
	told    map[bool]bool
	writers map[int]*writer
	spare   fifo.FreeList[write]
	puts    fifo.FreeList[put]

	grants      map[grantKey]*grant
	spareGrants fifo.FreeList[grant]
	exposures   exposures
}

func (e *Engine) startWriting(network Network) {
	e.writing = writing{
		Network: network, refused: map[memoryPair]bool{}, told: map[bool]bool{}, writers: map[int]*writer{}, grants: map[grantKey]*grant{},
		exposures: exposures{known: map[exposureKey]*exposure{}, trials: map[*gpu.Device]func() error{}},
	}
	e.node.HandleItems(wire.Reserve, e.onReserve)
	e.node.Handle(wire.Grant, e.onGrant)
	e.node.Handle(wire.Written, e.onWritten)
}

func (c *copyOp) refuseWrites(reason error) {
	e := c.engine
	s, onGPU := &e.writing, c.involvesGPU()
	// For the host's memory, a link that has no remote writes at all has lost nothing.
	if s.refused[c.memoryPair()] = true; s.told[onGPU] || !onGPU && e.node.Peer(c.dst.rank()).CanPut(false) != nil {
		return
	}
	if s.told[onGPU] = true; onGPU {
		e.gpuLog.Warn("the network cannot be handed GPU memory, so such copies are staged through the host; -gex:bindcuda 0 does that silently", "reason", reason)
	} else {
		e.dmaLog.Warn("large copies go as messages and not as remote writes, which is slower", "reason", reason)
	}
}

// closeWriting lets go of all that remote writes hold, and reports whether that was done in
// time. The network has closed, so no put is left to finish by itself. Call it without the lock.
func (e *Engine) closeWriting(patience time.Duration) bool {
	if e.writing.Registrar == nil {
		return true
	}
	e.node.Lock()
	for _, c := range e.running.Values() {
		if w, ok := c.item.Source.(*write); ok && w.ended {
			w.finish()
		}
	}
	for _, g := range e.writing.grants {
		g.revoke()
	}
	for _, x := range e.writing.exposures.known {
		e.doom(x)
	}
	e.node.Unlock()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		e.writing.exposures.calls.Wait()
	}()
	select {
	case <-closed:
		return true
	case <-time.After(patience):
		return false
	}
}
