package demo

import (
	"math"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/runtime"
)

// singleRank returns a job of one rank, in this process.
func singleRank(t *testing.T) *runtime.Runtime {
	t.Helper()
	t.Setenv("SLUICE_ARGS", "")
	rt, err := runtime.Init(t.Context(), []string{"-ll:gpu", "0"})
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, rt.Close()) })
	return rt
}

func TestPlanCoversAllPairsAndSharesNoSlot(t *testing.T) {
	for _, ranks := range []int{2, 3, 8, 13} {
		type place struct{ round, rank, slot int }
		pairs, sent, received := map[[2]int]bool{}, map[place]bool{}, map[place]bool{}
		var puts, gets, thirdParty int
		for n := range Copies {
			c, round := planTile(n, ranks), n/(roundTiles*ranks)
			if c.src == c.dst || min(c.src, c.dst, c.requester) < 0 || max(c.src, c.dst, c.requester) >= ranks {
				t.Fatalf("%d ranks: copy %d is %+v", ranks, n, c)
			}
			pairs[[2]int{c.src, c.dst}] = true
			sent[place{round, c.src, c.slot}], received[place{round, c.dst, c.slot}] = true, true
			switch c.requester {
			case c.src:
				puts++
			case c.dst:
				gets++
			default:
				thirdParty++
			}
		}
		if len(pairs) != ranks*(ranks-1) || len(sent) != Copies || len(received) != Copies {
			t.Errorf("%d ranks: %d pairs, %d sources and %d destinations", ranks, len(pairs), len(sent), len(received))
		}
		if puts == 0 || gets == 0 || ranks > 2 && thirdParty == 0 {
			t.Errorf("%d ranks: %d puts, %d gets, %d third-party copies", ranks, puts, gets, thirdParty)
		}
	}
}

func TestAnyWrongCellFailsATile(t *testing.T) {
	const last = Copies - 1
	tile := make([]float64, tileCells)
	if isIntact(tile, 0) {
		t.Error("a tile that was never written passed")
	}
	for cell := range tile {
		tile[cell] = cellValue(last, cell)
	}
	if !isIntact(tile, last) || isIntact(tile, last-1) {
		t.Error("a tile must pass as its own copy, and as no other")
	}
	for cell, right := range tile {
		for _, wrong := range []float64{0, math.NaN(), math.Nextafter(right, 0), tile[(cell+1)%tileCells]} {
			tile[cell] = wrong
			if isIntact(tile, last) {
				t.Fatalf("cell %d passed with %v for %v", cell, wrong, right)
			}
		}
		tile[cell] = right
	}
}

// The misdirected copies complete, so only the check at the destination can detect them.
func TestMisdirectedCopiesAreNotCountedIntact(t *testing.T) {
	rt := singleRank(t)
	x, err := newTileExchange(t.Context(), rt, rt.HostMemory())
	testenv.Check(t, err)
	testenv.Check(t, x.round(t.Context(), 0))

	elsewhere, err := newTileArray(rt, rt.HostMemory())
	testenv.Check(t, err)
	x.ofRank[0].in = elsewhere.tiles
	testenv.Check(t, x.round(t.Context(), x.roundCopies()))

	if r := summarize([]rankCounts{x.counts}); r.Completed != 2*roundTiles || r.Verified != roundTiles {
		t.Errorf("%d completed and %d intact, want %d and %d", r.Completed, r.Verified, 2*roundTiles, roundTiles)
	}
}

func TestOneBadTileFailsTheDemo(t *testing.T) {
	for bad := range uint64(2) {
		r := summarize([]rankCounts{{intact: 1000, onGPU: true}, {intact: Copies - 1000 - bad}})
		if (r.Damage() == nil) != (bad == 0) || r.Memory != "mixed" {
			t.Errorf("with %d bad tiles, and a GPU on one rank of two: %+v", bad, r)
		}
	}
}
