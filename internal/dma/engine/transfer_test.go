package engine

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestReadsWhatItWrites(t *testing.T) {
	block := func(dst, src, count int) dma.Block { return dma.Block{Dst: dst, Src: src, Count: count} }
	for _, c := range []struct {
		blocks []dma.Block
		want   bool
	}{
		{nil, false},
		{[]dma.Block{block(0, 4, 4)}, false},
		{[]dma.Block{block(0, 3, 4)}, true},
		{[]dma.Block{block(0, 8, 2), block(2, 8, 2)}, false},
		{[]dma.Block{block(9, 0, 1), block(2, 8, 2)}, true},
		{[]dma.Block{block(0, 20, 10), block(1, 30, 1), block(40, 9, 1)}, true},
	} {
		if got := readsWhatItWrites(c.blocks); got != c.want {
			t.Errorf("%v: got %v, want %v", c.blocks, got, c.want)
		}
	}
}

func TestIndexIsJoinedIntoBlocks(t *testing.T) {
	for _, c := range []struct {
		entries []int32
		scatter bool
		want    string
	}{
		{nil, false, "[]"},
		{[]int32{0, 1, 2}, false, "[{0 0 3}]"},
		{[]int32{5, 6, 2, 2}, false, "[{0 5 2} {2 2 1} {3 2 1}]"},
		{[]int32{5, 6, 2}, true, "[{5 0 2} {2 2 1}]"},
		{[]int32{3, -1, 4, 10}, false, "[{0 3 1} {2 4 1}]"},
	} {
		rows := region.Region{Shape: [region.MaxDims]int64{10}}
		index, _, _ := region.New(region.Place{}, arith.Element{Bytes: 4}, []int{len(c.entries)})
		memory, err := binary.Append(nil, binary.LittleEndian, c.entries)
		testenv.Check(t, err)
		transfer := Transfer{dst: rows, src: rows, scatter: c.scatter}
		blocks := slices.Collect(transfer.indexedBlocks(&indexReader{index: &index, ref: mem.Ref{Host: memory}}))
		if got := fmt.Sprint(blocks); got != c.want {
			t.Errorf("%v, scatter %v: got %s, want %s", c.entries, c.scatter, got, c.want)
		}
	}
}
