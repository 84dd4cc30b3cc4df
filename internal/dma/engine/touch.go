package engine

import (
	"cmp"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/layout"
)

// A fault in a GPU's driver or in UCX would end the process. So before either is given attached
// memory, each page of it is touched under the guard.

// A touch is the positions from at up to end of an attached end, which must stay pinned.
type touch struct {
	memory  []byte
	layout  *layout.Layout
	at, end int64
	write   bool
}

// touch calls then, under the lock, with the error of a fault. A long range may have to be read
// from a disk, so a goroutine touches it and calls then later.
func (e *Engine) touch(t touch, then func(*fault.Error)) {
	if t.end-t.at <= chunkBytes {
		then(e.touchPart(t, t.at, t.end-t.at))
		return
	}
	if !e.gate.enter() {
		then(ops.ErrClosed)
		return
	}
	e.ledger.Copier.Given.Add(uint64(t.end - t.at))
	go func() {
		defer e.gate.leave()
		var err *fault.Error
		for next := t.at; next < t.end; next += chunkBytes {
			n := min(t.end-next, chunkBytes)
			if err == nil {
				err = e.touchPart(t, next, n)
			}
			e.ledger.Copier.Finished.Add(uint64(n))
		}
		e.node.Lock()
		defer e.node.FlushAndUnlock()
		then(err)
	}()
}

func (e *Engine) touchPart(t touch, at, n int64) *fault.Error {
	address, faulted := memfd.Guard(func() { layout.Touch(t.memory, t.layout, at, n, t.write) })
	if !faulted {
		return nil
	}
	offset, _ := memfd.OffsetIn(t.memory, address)
	if t.write {
		return e.unwritable(offset)
	}
	return e.unreadable(offset)
}

// touchThen touches the copy's attached end from at up to end. It passes on the error of a
// fault, or of a Close that came meanwhile.
func (c *copyOp) touchThen(at, end int64, then func(*fault.Error)) {
	t, name := touch{memory: c.from.Host, layout: &c.src.layout, at: at, end: end}, "source"
	if c.to.MayFault() {
		t.memory, t.layout, t.write, name = c.to.Host, &c.dst.layout, true, "destination"
	}
	c.Entry.Set(ledger.Started, ledger.OnCopier, ledger.NoPeer)
	c.touching = true
	c.engine.touch(t, func(err *fault.Error) {
		c.touching = false
		if err != nil {
			err = err.In(name)
		} else if c.engine.mill.closed {
			err = ops.ErrClosed
		}
		then(err)
	})
}

// touchThenGive gives a GPU the batch that holds the positions from at up to c.next.
func (c *copyOp) touchThenGive(at int64) {
	c.touchThen(at, c.next, func(err *fault.Error) {
		if err != nil || c.err != nil {
			c.batchDone(err)
			return
		}
		c.Entry.Set(ledger.Started, ledger.OnGPU, ledger.NoPeer)
		c.engine.give(c.onDevice.device, &c.onDevice.batch)
	})
}

// touchThenReserve starts the remote writes of an attached source.
func (c *copyOp) touchThenReserve() {
	c.touchThen(0, c.bytes, func(err *fault.Error) {
		if err = cmp.Or(c.err, err); err != nil {
			c.finish(err)
			return
		}
		c.reserve()
	})
}

// touchThenExpose registers an attached destination, unless it faults or the grant ends meanwhile.
func (g *grant) touchThenExpose(dst end) {
	g.touching = true
	g.engine.touch(touch{memory: g.ref.Host, layout: &dst.layout, end: dst.layout.Bytes(), write: true}, func(err *fault.Error) {
		g.touching = false
		if g.ended || err != nil {
			g.end(cmp.Or(g.err, err))
			return
		}
		g.expose(&dst)
	})
}
