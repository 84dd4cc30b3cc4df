package engine

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/datapath"
)

// MaxFields limits the fields of a copy, because checking them for overlap takes quadratic time.
const MaxFields = 1024

// A Transfer is a copy that has been checked, and can be started any number of times.
type Transfer struct {
	// dst and src are the regions, or the first pair of them.
	dst, src region.Region
	// A transfer has either fields, or blocks, or an index. A plain copy has a single field.
	fields []datapath.Spec
	blocks []dma.Block
	index  *region.Region
	// scatter is set if the index gives the destination's rows, not the source's.
	scatter bool
}

// PlanFields checks a copy of each source to its destination.
func (e *Engine) PlanFields(dsts, srcs []region.Region) (*Transfer, *fault.Error) {
	if len(dsts) != len(srcs) || len(dsts) == 0 || len(dsts) > MaxFields {
		return nil, fault.New(fault.Invalid, "got %d destinations and %d sources; give one of each for 1 to %d fields", len(dsts), len(srcs), MaxFields)
	}
	t := &Transfer{dst: dsts[0], src: srcs[0], fields: make([]datapath.Spec, len(dsts))}
	for i := range dsts {
		err := e.checkCopy(&t.fields[i], &dsts[i], &srcs[i])
		if err == nil && (dsts[i].Place != t.dst.Place || srcs[i].Place != t.src.Place) {
			err = fault.New(fault.Invalid, "it goes from %v to %v, but field 0 from %v to %v; use a copy for each pair of memories",
				srcs[i].Place, dsts[i].Place, t.src.Place, t.dst.Place)
		}
		for j := 0; j < i && err == nil; j++ {
			if dsts[i].Overlaps(&dsts[j]) || dsts[i].Overlaps(&srcs[j]) || srcs[i].Overlaps(&dsts[j]) {
				err = fault.New(fault.Invalid, "it overlaps field %d where one of them is written; use two copies, one After the other", j)
			}
		}
		if err != nil && len(dsts) > 1 {
			err = fault.New(err.Code, "field %d: %v", i, err)
		}
		if err != nil {
			return nil, err
		}
	}
	return t, nil
}

func (e *Engine) checkRows(dst, src *region.Region) *fault.Error {
	err := e.checkEnds(dst, src)
	if err == nil && !dst.SameShape(src, 1) {
		return fault.New(fault.Invalid, "the source is %v but the destination is %v; they may differ only in their first dimension", *src, *dst)
	}
	return err
}

// PlanBlocks checks a copy of blocks. It does not keep the slice.
func (e *Engine) PlanBlocks(dst, src *region.Region, blocks []dma.Block) (*Transfer, *fault.Error) {
	if err := e.checkRows(dst, src); err != nil {
		return nil, err
	}
	t := &Transfer{dst: *dst, src: *src, blocks: make([]dma.Block, 0, len(blocks))}
	for i, b := range blocks {
		if min(b.Dst, b.Src, b.Count) < 0 || int64(b.Count) > min(dst.Shape[0]-int64(b.Dst), src.Shape[0]-int64(b.Src)) {
			return nil, fault.New(fault.Invalid, "block %d is %+v, but the destination has %d rows and the source %d; keep it within both",
				i, b, dst.Shape[0], src.Shape[0])
		}
		if last := len(t.blocks) - 1; last >= 0 && continues(t.blocks[last], b) {
			t.blocks[last].Count += b.Count
		} else if b.Count > 0 {
			t.blocks = append(t.blocks, b)
		}
	}
	if dst.Overlaps(src) && (*dst != *src || readsWhatItWrites(t.blocks)) {
		return nil, fault.New(fault.Invalid, "the source and the destination overlap in one allocation on %v; "+
			"pass the same region as both, with no row that is both read and written", dst.Place)
	}
	return t, nil
}

// continues reports whether next starts where b ends, in both regions.
func continues(b, next dma.Block) bool {
	return b.Dst+b.Count == next.Dst && b.Src+b.Count == next.Src
}

func readsWhatItWrites(blocks []dma.Block) bool {
	written := slices.SortedFunc(slices.Values(blocks), func(a, b dma.Block) int { return a.Dst - b.Dst })
	read := slices.SortedFunc(slices.Values(blocks), func(a, b dma.Block) int { return a.Src - b.Src })
	for len(written) > 0 && len(read) > 0 {
		switch w, r := written[0], read[0]; {
		case w.Dst+w.Count <= r.Src:
			written = written[1:]
		case r.Src+r.Count <= w.Dst:
			read = read[1:]
		default:
			return true
		}
	}
	return false
}

// PlanIndexed checks a gather or a scatter.
func (e *Engine) PlanIndexed(dst, src, index region.Region, scatter bool) (*Transfer, *fault.Error) {
	if err := cmp.Or(e.checkRows(&dst, &src), e.CheckHandle(&index).In("index")); err != nil {
		return nil, err
	}
	listed, name, chosen, chosenName := &dst, "destination", &src, "source"
	if scatter {
		listed, name, chosen, chosenName = chosen, chosenName, listed, name
	}
	switch {
	case !index.IsIndex():
		return nil, fault.New(fault.Invalid, "the index is %v and holds %v; use one dimension of int32, int64 or int", index, index.Class)
	case index.Shape[0] != listed.Shape[0]:
		return nil, fault.New(fault.Invalid, "the index has %d entries, but the %s has %d rows; give one for each", index.Shape[0], name, listed.Shape[0])
	case index.Shape[0] > 0 && chosen.Shape[0] == 0:
		return nil, fault.New(fault.Invalid, "the index chooses among the rows of a %s that has none; give it at least one", chosenName)
	case dst.Overlaps(&src) || dst.Overlaps(&index):
		return nil, fault.New(fault.Invalid, "the destination overlaps the source or the index in one allocation on %v; copy through a third region", dst.Place)
	}
	return &Transfer{dst: dst, src: src, index: &index, scatter: scatter}, nil
}

// shape returns what a report shows of the transfer: the rows that it moves, or the bytes of all its fields.
func (t *Transfer) shape() region.Region {
	shape := t.src
	switch {
	case t.index != nil:
		shape.Shape[0] = t.index.Shape[0]
	case t.fields == nil:
		shape.Shape[0] = 0
		for _, b := range t.blocks {
			shape.Shape[0] += int64(b.Count)
		}
	default:
		shape = region.Region{Place: t.src.Place, Dims: 1, ElementBytes: 1}
		for i := range t.fields {
			shape.Shape[0] += t.fields[i].Bytes
		}
	}
	return shape
}
