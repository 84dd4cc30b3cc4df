package engine

import (
	"fmt"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/dma/mem"
)

// Attached memory is the application's, and may have been unmapped, cut off the end of its file
// or protected. Every access to it is guarded, so that a fault fails only its copy. Memory from
// Alloc needs no guard.

// guard calls f, which writes to and reads from, and returns the error of a fault in either.
// An end that f does not use may be a zero Ref.
func (e *Engine) guard(to, from *mem.Ref, f func()) *fault.Error {
	address, faulted := memfd.Guard(f)
	if !faulted {
		return nil
	}
	if offset, within := memfd.OffsetIn(from.Host, address); within {
		return e.unreadable(offset).In("source")
	}
	if offset, within := memfd.OffsetIn(to.Host, address); within {
		return e.unwritable(offset).In("destination")
	}
	panic(fmt.Sprintf("dma: a copy faulted at %#x, which lies in neither of its ends", address))
}

func (e *Engine) unreadable(offset int64) *fault.Error {
	return fault.New(fault.Invalid, "the memory that rank %d attached cannot be read at byte %d; "+
		"keep it mapped, and any file behind it at full length, until Detach", e.rank, offset)
}

func (e *Engine) unwritable(offset int64) *fault.Error {
	return fault.New(fault.Invalid, "the memory that rank %d attached cannot be written at byte %d; "+
		"keep it mapped and writable, and any file behind it at full length, until Detach", e.rank, offset)
}

// move does n bytes of a plan between pinned host memories, from a position.
func (e *Engine) move(p *plan, to, from *mem.Ref, at, n int64) *fault.Error {
	if !to.MayFault() && !from.MayFault() {
		e.moveUnguarded(p, to, from, at, n)
		return nil
	}
	return e.guard(to, from, func() { e.moveUnguarded(p, to, from, at, n) })
}

// A guardedIndex reads an index that lies in attached memory.
type guardedIndex struct {
	engine *Engine
	// err is set by a fault. Every entry then reads as -1, which is no row.
	err *fault.Error
}

func (g *guardedIndex) at(x indexReader, i int64) int64 {
	row := int64(-1)
	if g.err != nil {
		return row
	}
	address, faulted := memfd.Guard(func() { row = x.read(i) })
	if faulted {
		offset, _ := memfd.OffsetIn(x.memory, address)
		g.err = g.engine.unreadable(offset).In("index")
	}
	return row
}

// packSource fills packed with the bytes of a pinned host source, from a position.
func (c *copyOp) packSource(packed []byte, at int64) *fault.Error {
	return c.engine.guard(&c.to, &c.from, func() { layout.Pack(packed, c.from.Host, &c.src.layout, at) })
}

// packOrPad is packSource for a stream. The rest of a fragment that has begun must still be
// sent after a fault, so it is padded, in whole elements that leave the destination of a
// reduction as it is.
func (c *copyOp) packOrPad(packed []byte, at int64) {
	end := at + int64(len(packed))
	readable := func() []byte { return packed[:max(min(c.paddedFrom, end)-at, 0)] }
	err := c.packSource(readable(), at)
	if err == nil && end <= c.paddedFrom {
		return
	}
	padding := []byte{0}
	if c.kernel != 0 {
		padding = c.kernel.Identity()
	}
	if err != nil {
		size := int64(len(padding))
		c.paddedFrom = (at + size - 1) / size * size
		// The start of this element has been packed before. If its rest is gone too, nothing can mend it.
		clear(readable())
		_ = c.packSource(readable(), at)
		c.engine.node.Peer(c.dst.rank()).Withdraw(&c.item, err)
	}
	// The layout puts position at at the buffer's start.
	from, shifted := max(c.paddedFrom, at), layout.Layout{Offset: -at, Run: c.bytes}
	layout.NewPattern(padding, end-at).Fill(packed, &shifted, from, end-from)
}

// store calls f, which writes a sink's attached destination, and fails the item if that faults.
func (s *sink) store(f func()) {
	address, faulted := memfd.Guard(f)
	if faulted {
		offset, _ := memfd.OffsetIn(s.ref.Host, address)
		s.mute(s.engine.unwritable(offset))
	}
}
