package engine

import (
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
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
	// impossible holds the pairs that can never have remote writes, and refusals the memory
	// that cannot have them now.
	impossible map[memoryPair]bool
	refusals   refusals
	told       map[writeNotice]bool
	writers    map[int]*writer
	spare      fifo.FreeList[write]
	puts       fifo.FreeList[put]

	grants      map[grantKey]*grant
	spareGrants fifo.FreeList[grant]
	exposures   exposures
}

func (e *Engine) startWriting(network Network) {
	e.writing = writing{
		Network: network, impossible: map[memoryPair]bool{}, refusals: refusals{}, told: map[writeNotice]bool{},
		writers: map[int]*writer{}, grants: map[grantKey]*grant{},
		exposures: exposures{known: map[memoryRange]*exposure{}, trials: map[*device.Device]func() *fault.Error{}},
	}
	e.node.HandleItems(wire.Reserve, e.onReserve)
	e.node.Handle(wire.Grant, e.onGrant)
	e.node.Handle(wire.Written, e.onWritten)
}

// writeIsRefused reports whether an earlier refusal stands for the copy, whose source is pinned.
func (c *copyOp) writeIsRefused() bool {
	s := &c.engine.writing
	if s.impossible[c.memoryPair()] {
		return true
	}
	if len(s.refusals) == 0 {
		return false
	}
	_, err := c.engine.chooseRange(&c.src, c.from.Bytes)
	if err == nil {
		// It is for the destination to refuse a whole memory, since only it knows what is registered there.
		dst := rangeOf(&c.dst)
		err = s.refusals.standing(dst, dst.allocation())
	}
	if err != nil {
		c.noteNoWrites(err)
	}
	return err != nil
}

// refuseWrites takes the reason why a write was not possible, and the error of the source's
// own exposure if that has failed.
func (c *copyOp) refuseWrites(reason, ownErr *fault.Error) {
	s := &c.engine.writing
	switch {
	case reason.Code == fault.NeverShared:
		s.impossible[c.memoryPair()] = true
	case ownErr == nil:
		dst := rangeOf(&c.dst)
		s.refusals.failed(reason, dst, dst.allocation())
	case ownErr.Code == fault.Handle:
		return
	}
	c.noteNoWrites(reason)
}

// A writeNotice is a kind of fallback from remote writes. A rank reports each kind once.
type writeNotice struct{ onGPU, forGood bool }

var writeNotices = map[writeNotice]string{
	{onGPU: false, forGood: true}:  "large copies go as messages and not as remote writes, which is slower",
	{onGPU: false, forGood: false}: "copies go as messages and not as remote writes, which is slower, while their memory cannot be registered",
	{onGPU: true, forGood: true}:   "the network cannot be handed GPU memory, so such copies are staged through the host; -gex:bindcuda 0 does that silently",
	{onGPU: true, forGood: false}:  "copies of GPU memory are staged through the host, which is slower, while their memory cannot be registered",
}

func (c *copyOp) noteNoWrites(reason *fault.Error) {
	e := c.engine
	notice := writeNotice{onGPU: c.involvesGPU(), forGood: reason.Code == fault.NeverShared}
	// For the host's memory, a link that has no remote writes at all has lost nothing.
	if e.writing.told[notice] || !notice.onGPU && e.node.Peer(c.dst.rank()).CanPut(false) != nil {
		return
	}
	e.writing.told[notice] = true
	log := e.dmaLog
	if notice.onGPU {
		log = e.gpuLog
	}
	log.Warn(writeNotices[notice], "reason", reason)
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
	e.node.FlushAndUnlock()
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
