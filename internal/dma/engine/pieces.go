package engine

import (
	"encoding/binary"
	"iter"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/hostcopy"
	"github.com/sluice/sluice/internal/dma/mem"
)

// This file cuts a Transfer into the copies of a series. Nothing in it needs the lock.

// An indexReader reads an index that is pinned in host memory.
type indexReader struct {
	host  *hostcopy.Copier
	index *region.Region
	ref   mem.Ref
	// err is set if an attached index has faulted. Every entry then reads as -1, which is not a valid row.
	err *fault.Error
}

func (x *indexReader) at(i int64) int64 {
	if !x.ref.MayFault() {
		return x.read(i)
	}
	row := int64(-1)
	if x.err == nil {
		x.err = x.host.Guard(&x.ref, false, func() { row = x.read(i) })
	}
	return row
}

func (x *indexReader) read(i int64) int64 {
	entry := x.ref.Host[x.index.Offset+i*x.index.Strides[0]:]
	if x.index.ElementBytes == 4 {
		return int64(int32(binary.LittleEndian.Uint32(entry)))
	}
	return int64(binary.LittleEndian.Uint64(entry))
}

// indexedRows returns how many rows the index chooses among.
func (t *Transfer) indexedRows() int64 {
	if t.scatter {
		return t.dst.Shape[0]
	}
	return t.src.Shape[0]
}

func (t *Transfer) checkIndex(x *indexReader) *fault.Error {
	rows := t.indexedRows()
	for i := range x.index.Shape[0] {
		if row := x.at(i); row < 0 || row >= rows {
			return fault.New(fault.Invalid, "entry %d of the index is %d; keep every entry from 0 to %d", i, row, rows-1)
		}
	}
	return nil
}

// indexedBlocks joins the entries of an index into blocks. It skips any entry that has become invalid since checkIndex.
func (t *Transfer) indexedBlocks(x *indexReader) iter.Seq[dma.Block] {
	return func(yield func(dma.Block) bool) {
		var run dma.Block
		rows := t.indexedRows()
		for i := range x.index.Shape[0] {
			row := x.at(i)
			next := dma.Block{Dst: int(i), Src: int(row), Count: 1}
			if t.scatter {
				next.Dst, next.Src = next.Src, next.Dst
			}
			switch {
			case row < 0 || row >= rows:
			case continues(run, next):
				run.Count++
			case run.Count == 0 || yield(run):
				run = next
			default:
				return
			}
		}
		if run.Count > 0 {
			yield(run)
		}
	}
}

// blockSpecs turns blocks into copies. It reuses one Spec for all of them.
func (t *Transfer) blockSpecs(blocks iter.Seq[dma.Block]) iter.Seq[*datapath.Spec] {
	return func(yield func(*datapath.Spec) bool) {
		var s datapath.Spec
		count := 0
		for b := range blocks {
			// Blocks of one length differ only in where they start.
			if b.Count != count {
				count = b.Count
				dst, src := t.dst, t.src
				dst.Shape[0], src.Shape[0] = int64(count), int64(count)
				s.SetEnds(&dst, &src)
			}
			s.Dst.Layout.Offset = t.dst.Offset + int64(b.Dst)*t.dst.Strides[0]
			s.Src.Layout.Offset = t.src.Offset + int64(b.Src)*t.src.Strides[0]
			if s.Bytes == 0 || !yield(&s) {
				return
			}
		}
	}
}

func (t *Transfer) fieldSpecs(yield func(*datapath.Spec) bool) {
	for i := range t.fields {
		if !yield(&t.fields[i]) {
			return
		}
	}
}

// A mover does the small memcpys of a series, and keeps their pins from one to the next.
type mover struct {
	engine *Engine
	pins   datapath.Pins
	// These describe the last copy whose ends were pinned.
	memories datapath.MemoryPair
	dst, src region.Handle
	path     region.Path
}

// move does one copy. After an error, the mover holds no pins.
func (m *mover) move(s *datapath.Spec) *fault.Error {
	pinned := m.pins.To.Held() && s.Dst.Handle == m.dst && s.Src.Handle == m.src
	if !pinned || !s.Dst.Layout.Fits(m.pins.To.Bytes) || !s.Src.Layout.Fits(m.pins.From.Bytes) {
		if err := m.pins.Release(m.memories); err != nil {
			return err
		}
		if err := m.engine.PinBoth(&m.pins, s); err != nil {
			return err
		}
		m.memories, m.dst, m.src = s.Memories(), s.Dst.Handle, s.Src.Handle
		m.path = memcpyPath(s.Dst.Place.Rank, s.Src.Place.Rank)
	}
	err := m.engine.host.Move(s, &m.pins, 0, s.Bytes)
	if err != nil {
		_ = m.pins.Release(m.memories) // The fault is the first error.
	}
	return err
}
