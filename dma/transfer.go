package dma

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice/sluice/internal/event"
	"github.com/sluice/sluice/internal/fault"
)

// maxFields bounds the check of every field against every other.
const maxFields = 1024

// A Block is a run of rows to copy: Count of them, from row Src of the source to
// row Dst of the destination. A row is all that has one index in the first
// dimension: an element of a 1-dimensional region, or a page of a region of pages.
type Block struct{ Dst, Src, Count int }

// A Transfer is wiring for package runtime: a copy that has been checked, and can
// be started any number of times.
type Transfer struct {
	// dst and src are the regions, or the first pair of them.
	dst, src Region
	// A transfer has one of: a single plan, several, blocks, or an index.
	plans  []plan
	blocks []Block
	index  *Region
	// scatter says that the index gives the destination's rows, not the source's.
	scatter bool
}

// PlanFields checks a copy of each source to its destination.
func (e *Engine) PlanFields(dsts, srcs []Region) (*Transfer, *fault.Error) {
	if len(dsts) != len(srcs) || len(dsts) == 0 || len(dsts) > maxFields {
		return nil, fault.New(fault.Invalid, "got %d destinations and %d sources; give one of each for 1 to %d fields", len(dsts), len(srcs), maxFields)
	}
	t := &Transfer{dst: dsts[0], src: srcs[0], plans: make([]plan, len(dsts))}
	for i := range dsts {
		err := e.plan(&t.plans[i], &dsts[i], &srcs[i])
		if err == nil && (dsts[i].memory != t.dst.memory || srcs[i].memory != t.src.memory) {
			err = fault.New(fault.Invalid, "it goes from %v to %v, but field 0 from %v to %v; use a copy for each pair of memories",
				srcs[i].memory, dsts[i].memory, t.src.memory, t.dst.memory)
		}
		for j := 0; j < i && err == nil; j++ {
			if dsts[i].overlaps(&dsts[j]) || dsts[i].overlaps(&srcs[j]) || srcs[i].overlaps(&dsts[j]) {
				err = fault.New(fault.Invalid, "it overlaps field %d where one of them is written; use two copies, one After the other", j)
			}
		}
		if err != nil && len(dsts) > 1 {
			return nil, fault.New(err.Code, "field %d: %v", i, err)
		} else if err != nil {
			return nil, err
		}
	}
	return t, nil
}

// checkRows checks that the rows of two regions are alike.
func (e *Engine) checkRows(dst, src *Region) *fault.Error {
	if err := cmp.Or(e.check("destination", dst), e.check("source", src), checkSameElements(dst, src)); err != nil {
		return err
	}
	if !dst.congruent(src, 1) {
		return fault.New(fault.Invalid, "the source is %v but the destination is %v; they may differ only in their first dimension", *src, *dst)
	}
	return nil
}

// PlanBlocks checks a copy of blocks, which it does not keep.
func (e *Engine) PlanBlocks(dst, src *Region, blocks []Block) (*Transfer, *fault.Error) {
	if err := e.checkRows(dst, src); err != nil {
		return nil, err
	}
	t := &Transfer{dst: *dst, src: *src, blocks: make([]Block, 0, len(blocks))}
	for i, b := range blocks {
		if min(b.Dst, b.Src, b.Count) < 0 || int64(b.Count) > min(dst.shape[0]-int64(b.Dst), src.shape[0]-int64(b.Src)) {
			return nil, fault.New(fault.Invalid, "block %d is %+v, but the destination has %d rows and the source %d; keep it within both",
				i, b, dst.shape[0], src.shape[0])
		}
		if last := len(t.blocks) - 1; last >= 0 && t.blocks[last].leadsTo(b) {
			t.blocks[last].Count += b.Count
		} else if b.Count > 0 {
			t.blocks = append(t.blocks, b)
		}
	}
	if dst.overlaps(src) && (*dst != *src || readsWhatItWrites(t.blocks)) {
		return nil, fault.New(fault.Invalid, "the source and the destination overlap in one allocation on %v; "+
			"pass the same region as both, with no row that is both read and written", dst.memory)
	}
	return t, nil
}

func (b Block) leadsTo(next Block) bool {
	return b.Dst+b.Count == next.Dst && b.Src+b.Count == next.Src
}

func readsWhatItWrites(blocks []Block) bool {
	written := slices.SortedFunc(slices.Values(blocks), func(a, b Block) int { return a.Dst - b.Dst })
	read := slices.SortedFunc(slices.Values(blocks), func(a, b Block) int { return a.Src - b.Src })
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
func (e *Engine) PlanIndexed(dst, src, index Region, scatter bool) (*Transfer, *fault.Error) {
	if err := cmp.Or(e.checkRows(&dst, &src), e.check("index", &index)); err != nil {
		return nil, err
	}
	listed, name, chosen, chosenName := &dst, "destination", &src, "source"
	if scatter {
		listed, name, chosen, chosenName = chosen, chosenName, listed, name
	}
	switch {
	case !index.isIndex():
		return nil, fault.New(fault.Invalid, "the index is %v and holds %v; use one dimension of int32, int64 or int", index, index.class)
	case index.shape[0] != listed.shape[0]:
		return nil, fault.New(fault.Invalid, "the index has %d entries, but the %s has %d rows; give one for each", index.shape[0], name, listed.shape[0])
	case index.shape[0] > 0 && chosen.shape[0] == 0:
		return nil, fault.New(fault.Invalid, "the index chooses among the rows of a %s that has none; give it at least one", chosenName)
	case dst.overlaps(&src) || dst.overlaps(&index):
		return nil, fault.New(fault.Invalid, "the destination overlaps the source or the index in one allocation on %v; copy through a third region", dst.memory)
	}
	return &Transfer{dst: dst, src: src, index: &index, scatter: scatter}, nil
}

// Start submits a transfer that this engine has planned.
func (e *Engine) Start(ctx context.Context, t *Transfer, after []event.ID, tag Tag) event.ID {
	if len(t.plans) == 1 {
		return e.submit(ctx, &t.plans[0], &t.src, after, tag)
	}
	id := e.submitSeries(ctx, t, after, tag)
	e.logs.Sync()
	return id
}

// shape returns what a report shows of the transfer: the rows that it moves, or the
// bytes of all its fields.
func (t *Transfer) shape() Region {
	shape := t.src
	switch {
	case t.index != nil:
		shape.shape[0] = t.index.shape[0]
	case t.plans == nil:
		shape.shape[0] = 0
		for _, b := range t.blocks {
			shape.shape[0] += int64(b.Count)
		}
	default:
		shape = Region{dims: 1, elementBytes: 1}
		for i := range t.plans {
			shape.shape[0] += t.plans[i].bytes
		}
	}
	return shape
}
