package engine

import (
	"slices"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
)

// millBacklogBytes is how much may have arrived for reductions into GPUs before
// their senders are left unread.
const millBacklogBytes = 1 << 20

// The mill does on the host what a GPU's driver cannot: reductions, and odd fills.
// It works on one chunk at a time, in two pinned buffers.
type mill struct {
	operands, current []byte
	// turns holds the functions that wait for the buffers. Each ends with release.
	turns fifo.Queue[func()]
	// busy is set during a turn, and dealing while turns are being started.
	busy, dealing bool
	backlogBytes  int
	batch         device.Batch
	// closed is set before the GPUs close. They would answer a later batch on a
	// goroutine that nothing waits for, perhaps after its memory has been unmapped.
	closed bool
}

func (m *mill) acquire(turn func()) {
	m.turns.Push(turn)
	m.deal()
}

func (m *mill) release() {
	m.busy = false
	m.deal()
}

func (m *mill) deal() {
	if m.dealing {
		return
	}
	for m.dealing = true; !m.busy && m.turns.Len() > 0; {
		m.busy = true
		m.turns.Pop()()
	}
	m.dealing = false
}

// A cursor is a position in pinned memory.
type cursor struct {
	ref      *mem.Ref
	layout   *layout.Layout
	position int64
}

// shuttle moves a buffer from or to a GPU, and then calls done with the lock.
func (e *Engine) shuttle(kind device.Kind, buffer []byte, at cursor, done func(*fault.Error)) {
	if e.mill.closed {
		done(ops.ErrClosed)
		return
	}
	batch := &e.mill.batch
	batch.Transfers = batch.Transfers[:0]
	stageTransfers(batch, kind, buffer, side{base: at.ref.Pointer(), layout: at.layout, position: at.position})
	batch.Done = e.whenDone(done)
	e.give(at.ref.Device(), batch)
}

// reduceInto combines operands into either kind of memory, during a turn.
func (e *Engine) reduceInto(to cursor, k arith.Kernel, operands []byte, done func(*fault.Error)) {
	if to.ref.Device() == nil {
		done(e.guard(to.ref, &mem.Ref{}, func() { e.combinePacked(k, to.ref.Host, to.layout, to.position, operands) }))
		return
	}
	current := e.mill.current[:len(operands)]
	e.shuttle(device.DeviceToHost, current, to, func(err *fault.Error) {
		if err != nil {
			done(err)
			return
		}
		k.Apply(current, operands)
		e.shuttle(device.HostToDevice, current, to, done)
	})
}

func (c *copyOp) startMill() *fault.Error {
	if err := c.engine.pinBoth(&c.plan, &c.to, &c.from); err != nil {
		return err
	}
	c.Entry.Set(ledger.Started, ledger.OnGPU, ledger.NoPeer)
	if c.pattern == nil || !c.startMemsets() {
		c.next, c.path = 0, region.PathStagedHost
		c.engine.mill.acquire(c.millChunk)
	}
	return nil
}

// millChunk is one turn of a fill or a reduction whose ends this rank can address.
func (c *copyOp) millChunk() {
	e, m := c.engine, &c.engine.mill
	if c.next == c.bytes || c.err != nil {
		c.finish(c.err)
		m.release()
		return
	}
	operands := m.operands[:min(c.bytes-c.next, stageBytes)]
	to := cursor{ref: &c.to, layout: &c.dst.layout, position: c.next}
	done := func(err *fault.Error) {
		if c.next += int64(len(operands)); c.err == nil {
			c.err = err
		}
		m.acquire(c.millChunk)
		m.release()
	}
	switch {
	case c.pattern != nil:
		// The layout puts position c.next at the buffer's start.
		shifted := layout.Layout{Offset: -c.next, Run: c.bytes}
		c.pattern.Fill(operands, &shifted, c.next, int64(len(operands)))
		e.shuttle(device.HostToDevice, operands, to, done)
	case c.src.onHost():
		if err := c.packSource(operands, c.next); err != nil {
			done(err)
		} else {
			e.reduceInto(to, c.kernel, operands, done)
		}
	default:
		e.shuttle(device.DeviceToHost, operands, cursor{ref: &c.from, layout: &c.src.layout, position: c.next}, func(err *fault.Error) {
			if err != nil {
				done(err)
			} else {
				e.reduceInto(to, c.kernel, operands, done)
			}
		})
	}
}

// millArrival queues operands that have come for a GPU. Their item is not
// acknowledged before they have been applied.
func (e *Engine) millArrival(s *sink, operands []byte) {
	const overheadBytes = 512
	m, peer, item, kernel := &e.mill, s.peer, s.peer.Incoming(), s.kernel
	ref, where := s.ref.Clone(), s.dst.layout
	to := cursor{ref: &ref, layout: &where, position: s.position}
	operands = slices.Clone(operands)
	m.backlogBytes += len(operands) + overheadBytes
	peer.Hold()
	m.acquire(func() {
		e.reduceInto(to, kernel, operands, func(err *fault.Error) {
			if err != nil {
				peer.Reject(item, err)
			}
			ref.Release()
			peer.Unhold(item)
			m.backlogBytes -= len(operands) + overheadBytes
			e.staging.resume()
			e.confirm()
			m.release()
		})
	})
}
