package engine

import (
	"encoding/binary"
	"iter"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/dma/mem"
)

// An indexReader reads an index that lies in host memory.
type indexReader struct {
	memory []byte
	region *region.Region
	// guard is set if the memory may fault.
	guard *guardedIndex
}

func (x indexReader) at(i int64) int64 {
	if x.guard != nil {
		return x.guard.at(x, i)
	}
	return x.read(i)
}

func (x indexReader) read(i int64) int64 {
	entry := x.memory[x.region.Offset+i*x.region.Strides[0]:]
	if x.region.ElementBytes == 4 {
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

func (t *Transfer) checkIndex(x indexReader) *fault.Error {
	for i, rows := int64(0), t.indexedRows(); i < x.region.Shape[0]; i++ {
		if row := x.at(i); row < 0 || row >= rows {
			return fault.New(fault.Invalid, "entry %d of the index is %d; keep every entry from 0 to %d", i, row, rows-1)
		}
	}
	return nil
}

// indexedBlocks joins the entries of an index into runs. It passes over any that
// has been changed for the worse since checkIndex.
func (t *Transfer) indexedBlocks(x indexReader) iter.Seq[dma.Block] {
	return func(yield func(dma.Block) bool) {
		var run dma.Block
		for i, rows := int64(0), t.indexedRows(); i < x.region.Shape[0]; i++ {
			row := x.at(i)
			next := dma.Block{Dst: int(i), Src: int(row), Count: 1}
			if t.scatter {
				next.Dst, next.Src = next.Src, next.Dst
			}
			switch {
			case row < 0 || row >= rows:
			case leadsTo(run, next):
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

// rowPlans turns blocks into plans. It yields the same one each time.
func (t *Transfer) rowPlans(blocks iter.Seq[dma.Block]) iter.Seq[*plan] {
	return func(yield func(*plan) bool) {
		var p plan
		count := 0
		for b := range blocks {
			// Blocks of one length differ only in where they start.
			if b.Count != count {
				dst, src := t.dst, t.src
				count, dst.Shape[0], src.Shape[0] = b.Count, int64(b.Count), int64(b.Count)
				p.dst.fold(&dst)
				p.src.fold(&src)
				p.bytes = p.src.layout.Bytes()
			}
			if p.bytes == 0 {
				return
			}
			startAt(&p.dst.layout, &t.dst, b.Dst)
			startAt(&p.src.layout, &t.src, b.Src)
			if !yield(&p) {
				return
			}
		}
	}
}

func startAt(l *layout.Layout, r *region.Region, row int) {
	l.Offset = r.Offset + int64(row)*r.Strides[0]
}

func (t *Transfer) fieldPlans(yield func(*plan) bool) {
	for i := range t.plans {
		if !yield(&t.plans[i]) {
			return
		}
	}
}

// A mover moves pieces between host memories, and keeps their pins from one to the
// next.
type mover struct {
	engine *Engine
	// pinned has the ends that to and from hold, if holding.
	pinned   plan
	holding  bool
	to, from mem.Ref
	path     region.Path
}

// move holds no pin after an error.
func (m *mover) move(p *plan) *fault.Error {
	if !m.holding || p.dst.handle != m.pinned.dst.handle || p.src.handle != m.pinned.src.handle ||
		!p.dst.layout.Fits(m.to.Bytes) || !p.src.layout.Fits(m.from.Bytes) {
		if err := m.rest(); err != nil {
			return err
		}
		if err := m.engine.pinBoth(p, &m.to, &m.from); err != nil {
			return err
		}
		m.pinned, m.holding, m.path = *p, true, p.memcpyPath()
	}
	err := m.engine.move(p, &m.to, &m.from, 0, p.bytes)
	if err != nil {
		_ = m.rest() // The fault came first.
	}
	return err
}

// rest releases the pins.
func (m *mover) rest() *fault.Error {
	m.holding = false
	return release(&m.pinned, &m.to, &m.from)
}
