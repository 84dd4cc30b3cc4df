package runtime

import (
	"errors"
	"math"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestBadCopiesAreRefused(t *testing.T) {
	j, other := newJob(t, spec{ranks: 2, nodes: 2}), newJob(t, spec{ranks: 3})
	rt, dst := j.ranks[0], j.filled(1, 1, 64)
	grid := must(Alloc[byte](rt, rt.HostMemory(), 8, 8))
	for name, c := range map[string]struct {
		dst, src dma.Region
		kind     error
		phrase   string
	}{
		"shape":        {dst, grid, ErrInvalid, "the source is 8x8 x 1 B on rank 0 host but the destination is 64 x 1 B on rank 1 host"},
		"length":       {dst, j.zeros(0, 65), ErrInvalid, "take a part of the larger"},
		"element size": {dst, must(Alloc[int32](rt, rt.HostMemory(), 64)), ErrInvalid, "element sizes must match"},
		"overlap":      {span(dst, 0, 33), span(dst, 31, 64), ErrInvalid, "overlap"},
		"zero":         {dst, dma.Region{}, ErrHandle, "source: the region is the zero Region"},
		"other job":    {other.zeros(1, 64), j.zeros(0, 64), ErrHandle, "destination: the region belongs to rank 1 of another job"},
		"no such rank": {dst, other.zeros(2, 64), ErrHandle, "rank 2 of another job"},
	} {
		t.Run(name, func(t *testing.T) { wantError(t, rt.Wait(bg, rt.Copy(bg, c.dst, c.src)), c.kind, c.phrase) })
	}
	j.want(dst, testenv.Noise(1, 64))
	if rt.Stats().Started != 0 {
		t.Errorf("refused copies were counted: %+v", rt.Stats())
	}
	// Columns interleave, but share no element.
	left, right := must(grid.Sub([]int{0, 0}, []int{8, 4})), must(grid.Sub([]int{0, 4}, []int{8, 8}))
	check(t, rt.Wait(bg, rt.Copy(bg, left, right)))
	wantError(t, rt.Wait(bg, rt.Copy(bg, left, must(grid.Sub([]int{0, 3}, []int{8, 7})))), ErrInvalid, "overlap")
}

func TestBadRegionsAreRefused(t *testing.T) {
	j := newJob(t, spec{ranks: 2, args: "-ll:csize 1"})
	rt, host := j.ranks[0], j.ranks[0].HostMemory()
	grid := must(Alloc[float64](rt, host, 4, 4))
	column := must(grid.Sub([]int{0, 1}, []int{4, 2}))
	for phrase, c := range map[string]struct{ err, kind error }{
		"1 to 4 dimensions, not 0":             {errorOf(Alloc[byte](rt, host)), ErrInvalid},
		"1 to 4 dimensions, not 5":             {errorOf(Alloc[byte](rt, host, 1, 1, 1, 1, 1)), ErrInvalid},
		"negative extent":                      {errorOf(Alloc[byte](rt, host, 3, -1)), ErrInvalid},
		"overflows 64 bits":                    {errorOf(Alloc[float64](rt, host, 1<<31, 1<<31)), ErrInvalid},
		"the host has":                         {errorOf(Alloc[byte](rt, host, math.MaxInt)), ErrOutOfMemory},
		"-ll:csize":                            {errorOf(Alloc[byte](rt, host, 1<<20)), ErrOutOfMemory},
		"holds pointers":                       {errorOf(Alloc[struct{ name string }](rt, host, 1)), ErrInvalid},
		"has no size":                          {errorOf(Alloc[struct{}](rt, host, 1)), ErrInvalid},
		"allocate in the memory of":            {errorOf(Alloc[byte](rt, j.ranks[1].HostMemory(), 1)), ErrInvalid},
		"has no gpu0":                          {errorOf(Alloc[byte](rt, dma.Memory{}, 1)), ErrInvalid},
		"bounds [2, 5)":                        {errorOf(grid.Sub([]int{0, 2}, []int{4, 5})), ErrInvalid},
		"bounds [3, 2)":                        {errorOf(grid.Sub([]int{3, 0}, []int{2, 4})), ErrInvalid},
		"for its 2 dimensions":                 {errorOf(grid.Sub([]int{0}, []int{4})), ErrInvalid},
		"is a view with gaps":                  {errorOf(Slice[float64](rt, column)), ErrInvalid},
		"a slice of float32: the type has 4 B": {errorOf(Slice[float32](rt, grid)), ErrInvalid},
		"address the memory of rank":           {errorOf(Slice[float64](j.ranks[1], grid)), ErrInvalid},
		"free the memory of rank 0":            {j.ranks[1].Free(grid), ErrInvalid},
		"only part of an allocation":           {rt.Free(column), ErrInvalid},
		"zero Region":                          {rt.Free(dma.Region{}), ErrHandle},
	} {
		t.Run(phrase, func(t *testing.T) { wantError(t, c.err, c.kind, phrase) })
	}
}

func TestBadDataOperationsSayWhatToDo(t *testing.T) {
	j, other := newJob(t, spec{ranks: 2}), newJob(t, spec{ranks: 1})
	rt, here := j.ranks[0], location{0, allocated}
	a, b := newModel(j, here, scrambled[int64](1), 4, 2), newModel(j, here, scrambled[int64](2), 4, 2)
	wide, far, line := regionAt[int64](j, here, 4, 3), regionAt[int64](j, location{1, allocated}, 4, 2), regionAt[int64](j, here, 4)
	index, foreign := indexAt[int](j, here, []int{0, 1, 2, 3}), other.zeros(0, 4)
	fields := func(regions ...dma.Region) Event {
		return rt.CopyFields(bg, regions[:len(regions)/2], regions[len(regions)/2:])
	}
	blocks := func(dst, src dma.Region, blocks ...dma.Block) Event { return rt.CopyBlocks(bg, dst, src, blocks) }
	const overlap = "pass the same region as both, with no row that is both read and written"
	for _, c := range []struct {
		event       Event
		kind        error
		fault, cure string
	}{
		{Fill(bg, rt, a.Region, int32(1), Label("x")), ErrInvalid, `fill "x" (requested by rank 0): the type has 4 B, but the region is 4x2 x 8 B`, "use the type that it was allocated with"},
		{Fill(bg, rt, regionAt[float64](j, here, 4), 1), ErrInvalid, "4 x 8 B on rank 0 host holds float64 values, but the fill is with int64 values", "as in float64(1)"},
		{Fill(bg, rt, far, 0.5), ErrInvalid, "4x2 x 8 B on rank 1 host holds int64 values, but the fill is with float64 values", "use the type that it was allocated with"},
		{Fill(bg, rt, must(Field[molecule](regionAt[molecule](j, here, 4), "Mass")), 1), ErrInvalid, "holds float64 values", "as in float64(1)"},
		{Reduce[int64](bg, rt, line, regionAt[complex64](j, here, 4), Sum), ErrInvalid, "holds float32 values", "use regions of one type"},
		{rt.Copy(bg, line, regionAt[int32](j, here, 4)), ErrInvalid, "the source is 4 x 4 B", "a copy converts nothing"},
		{Fill(bg, rt, a.Region, new(int)), ErrInvalid, "*int holds pointers", "use numbers"},
		{Fill(bg, rt, a.Region, struct{}{}), ErrInvalid, "has no size", "at least one byte"},
		{Fill(bg, rt, dma.Region{}, 1), ErrHandle, "destination: the region is the zero Region", "use one that Alloc returned"},
		{Fill(bg, rt, regionAt[[2049]byte](j, here, 1), [2049]byte{1}), ErrInvalid, "the value has 2049 B, and the limit is 2048", "fill its fields one by one"},

		{Reduce[int32](bg, rt, a.Region, b.Region, Sum), ErrInvalid, "reduction (requested by rank 0): the type has 4 B", "use the type that it was allocated with"},
		{Reduce[int64](bg, rt, a.Region, b.Region, 0), ErrInvalid, "Operator(0) is no operator", "use Sum, Product, Min, Max, "},
		{Reduce[int64](bg, rt, a.Region, b.Region, Average), ErrInvalid, "Average is only for collectives", "use Sum"},
		{Reduce[float64](bg, rt, a.Region, b.Region, Xor), ErrInvalid, "float64 has no Xor", "runtime.Reinterpret"},
		{Reduce[complex64](bg, rt, a.Region, b.Region, Max), ErrInvalid, "complex64 has no Max", "only Sum, Product and Average"},
		{Reduce[int64](bg, rt, a.Region, wide, Sum), ErrInvalid, "the source is 4x3", "take a part of the larger"},
		{Reduce[int64](bg, rt, a.Region, a.Region, Sum), ErrInvalid, "overlap", "through a third region"},

		{fields(), ErrInvalid, "got 0 destinations and 0 sources", "give one of each"},
		{fields(a.Region, b.Region, wide), ErrInvalid, "got 1 destinations and 2 sources", "give one of each"},
		{fields(make([]dma.Region, 2050)...), ErrInvalid, "got 1025 destinations", "1 to 1024 fields"},
		{fields(line, a.Region, index, wide), ErrInvalid, "field 1: the source is 4x3", "take a part of the larger"},
		{fields(line, a.Region, index, far), ErrInvalid, "field 1: it goes from rank 1 host to rank 0 host", "a copy for each pair of memories"},
		{fields(a.Region, a.Region, b.Region, b.Region), ErrInvalid, "field 1: it overlaps field 0", "one After the other"},
		{fields(a.Region, b.Region, b.Region, a.Region), ErrInvalid, "field 1: it overlaps field 0", "one After the other"},
		{fields(line, a.Region, index, foreign), ErrHandle, "field 1: source: the region belongs to rank 0 of another job", "exchange handles again"},

		{blocks(a.Region, wide), ErrInvalid, "the source is 4x3", "differ only in their first dimension"},
		{blocks(a.Region, b.Region, dma.Block{Count: 1}, dma.Block{Dst: 3, Count: 2}), ErrInvalid, "block 1 is {Dst:3 Src:0 Count:2}", "keep it within both"},
		{blocks(a.Region, b.Region, dma.Block{Src: -1, Count: 1}), ErrInvalid, "block 0 is", "keep it within both"},
		{blocks(a.Region, b.Region, dma.Block{Count: -1}), ErrInvalid, "block 0 is", "keep it within both"},
		{blocks(a.Region, b.Region, dma.Block{Src: math.MaxInt, Count: math.MaxInt}), ErrInvalid, "block 0 is", "keep it within both"},
		{blocks(a.Region, a.Region, dma.Block{Dst: 1, Count: 2}), ErrInvalid, "overlap", overlap},
		{blocks(a.Region, a.Region, dma.Block{Dst: 3, Count: 1}, dma.Block{Dst: 1, Src: 3, Count: 1}), ErrInvalid, "overlap", overlap},
		{blocks(a.rows(1, 3).Region, a.Region, dma.Block{Src: 1, Count: 1}), ErrInvalid, "overlap", overlap},

		{rt.Gather(bg, a.Region, b.Region, wide), ErrInvalid, "the index is 4x3", "use one dimension of int32, int64 or int"},
		{rt.Gather(bg, a.Region, b.Region, regionAt[int16](j, here, 4)), ErrInvalid, "the index is 4 x 2 B", "use one dimension of int32"},
		{rt.Gather(bg, a.Region, b.Region, foreign), ErrHandle, "index: the region belongs to", "exchange handles again"},
		{rt.Gather(bg, a.rows(0, 3).Region, b.Region, index), ErrInvalid, "the index has 4 entries, but the destination has 3 rows", "give one for each"},
		{rt.Scatter(bg, a.Region, b.rows(0, 3).Region, index), ErrInvalid, "the index has 4 entries, but the source has 3 rows", "give one for each"},
		{rt.Gather(bg, a.Region, a.Region, index), ErrInvalid, "overlaps the source or the index", "through a third region"},
		{rt.Scatter(bg, index, line, index), ErrInvalid, "overlaps the source or the index", "through a third region"},
		{rt.Gather(bg, a.Region, b.rows(0, 0).Region, index), ErrInvalid, "the index chooses among the rows of a source that has none", "give it"},
	} {
		t.Run(c.fault, func(t *testing.T) { wantError(t, rt.Wait(bg, c.event), c.kind, c.fault, c.cure) })
	}
	a.verify(j)
	b.verify(j)
}

func TestBadViewsAndAttachmentsSayWhatToDo(t *testing.T) {
	j := newJob(t, spec{ranks: 2})
	rt, memory := j.ranks[0], make([]int64, 12)
	grid, line, own := regionAt[molecule](j, location{0, allocated}, 4, 2), j.zeros(0, 8), must(Attach(rt, memory[:8]))
	gone := must(Attach(rt, memory[8:]))
	check(t, rt.Detach(bg, gone))
	for _, c := range []struct {
		err, kind   error
		fault, cure string
	}{
		{errorOf(dma.Region{}.Sub([]int{0}, []int{1})), ErrHandle, "Sub: the region is the zero Region", "use one that Alloc returned"},
		{errorOf(dma.Region{}.Transpose()), ErrHandle, "Transpose: the region is the zero Region", "use one that Alloc returned"},
		{errorOf(Broadcast(bg, rt.World(), 2, line)), ErrInvalid, "Broadcast[Region] from rank 2", "give a member's rank"},
		{errorOf(Broadcast(bg, rt.World(), 2, struct {
			Memories []dma.Memory
			Done     Event
			Ready    UserEvent
		}{})), ErrInvalid, "Broadcast[{[]Memory,Event,UserEvent}]", "give a member's rank"},
		{errorOf(grid.Transpose(0, 0)), ErrInvalid, "the order is [0 0]", "name each dimension from 0 to 1 once"},
		{errorOf(grid.Transpose(1, 0, 2)), ErrInvalid, "the order is [1 0 2]", "name each dimension"},
		{errorOf(Slice[molecule](rt, must(grid.Transpose()))), ErrInvalid, "in another order", "use the region that it is a view of"},
		{errorOf(Field[molecule](grid, "Charge")), ErrInvalid, `no field "Charge"`, "name one of its fields"},
		{errorOf(Field[velocity](grid, "DX")), ErrInvalid, "is not a struct of the size", "use the type that it was allocated with"},
		{errorOf(Field[[24]byte](grid, "DX")), ErrInvalid, "is not a struct", "use the type that it was allocated with"},
		{errorOf(rt.PlanCopy(line, grid)), ErrInvalid, "plan: the source is 4x2", "must match"},
		{errorOf(rt.PlanBlocks(line, dma.Region{}, nil)), ErrHandle, "plan: source: the region is the zero Region", "use one that Alloc returned"},

		{errorOf(Attach(rt, make([]string, 1))), ErrInvalid, "string holds pointers", "use numbers"},
		{errorOf(Attach(rt, memory[8:], 2, 3)), ErrInvalid, "shape [2 3] has 6 elements, but the slice has 4", "make them agree"},
		{errorOf(Attach(rt, memory[8:], 1<<32, 1<<32)), ErrInvalid, "overflows 64 bits", "check its extents"},
		{errorOf(Attach(rt, memory[7:])), ErrInvalid, "belongs to a region already", "take a Sub of that region"},
		{errorOf(Attach(rt, must(Slice[byte](rt, line)))), ErrInvalid, "belongs to a region already", "take a Sub of that region"},
		{rt.Free(own), ErrInvalid, "was attached, not allocated", "end it with Detach"},
		{rt.Detach(bg, line), ErrInvalid, "was allocated, not attached", "end it with Free"},
		{rt.Detach(bg, span(own, 0, 4)), ErrInvalid, "only part of what was attached", "the region that Attach returned"},
		{rt.Detach(bg, gone), ErrHandle, "has detached the region", "only after the copies that use it"},
		{errorOf(Slice[int64](rt, gone)), ErrHandle, "has detached the region", "only after the copies that use it"},
		{j.ranks[1].Detach(bg, own), ErrInvalid, "rank 1 cannot detach the memory of rank 0", "only its owner can"},
	} {
		t.Run(c.fault, func(t *testing.T) { wantError(t, c.err, c.kind, c.fault, c.cure) })
	}
}

func TestDataOperationsFailAfterClose(t *testing.T) {
	j := newJob(t, spec{ranks: 1})
	rt, p := j.ranks[0], placement{src: location{0, allocated}, dst: location{0, attached}}
	dst, src := j.ends(p, 100)
	check(t, errors.Join(j.close()...))
	for _, c := range copyKinds {
		wantError(t, rt.Wait(bg, c.submit(rt, dst, src)), ErrClosed)
	}
	wantError(t, rt.Wait(bg, Fill(bg, rt, dst, uint8(1))), ErrClosed)
	wantError(t, rt.Detach(bg, dst), ErrClosed)
	_, err := Attach(rt, make([]byte, 1))
	wantError(t, err, ErrClosed)
}
