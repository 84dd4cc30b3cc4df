package demo

import "iter"

// The demo's workload is modelled on one that froze Realm one copy short of its end.
const (
	Copies    = 62361
	tileSide  = 30
	tileCells = tileSide * tileSide
	// roundTiles is how many tiles each rank sends, and gets, in a round.
	roundTiles = 256
)

// A tileCopy is one of the demo's copies. Every rank works out all of them.
type tileCopy struct {
	src, dst, requester int
	// slot is the tile's place at both ends.
	slot int
}

// planTile deals the copies out in turns. In each, every rank sends to the rank a
// fixed distance above it, and the distance grows from turn to turn.
func planTile(number, ranks int) tileCopy {
	turn, src := number/ranks, number%ranks
	c := tileCopy{src: src, dst: (src + 1 + turn%max(ranks-1, 1)) % ranks, slot: turn % roundTiles}
	// Half are puts, a quarter gets, and a quarter for a third rank if there is one.
	switch mixed := int(uint32(number) * 2654435761 >> 16); {
	case mixed%4 == 0:
		c.requester = c.dst
	case mixed%4 == 1 && ranks > 2:
		c.requester = mixed / 4 % (ranks - 2)
		for _, end := range []int{min(c.src, c.dst), max(c.src, c.dst)} {
			if c.requester >= end {
				c.requester++
			}
		}
	default:
		c.requester = c.src
	}
	return c
}

// planTiles yields the copies from number first up to end, with their numbers.
func planTiles(first, end, ranks int) iter.Seq2[int, tileCopy] {
	return func(yield func(int, tileCopy) bool) {
		for number := first; number < end; number++ {
			if !yield(number, planTile(number, ranks)) {
				return
			}
		}
	}
}

// cellValue is different for every cell of every copy, and never 0.
func cellValue(number, cell int) float64 { return float64(number*tileCells + cell + 1) }

// stamp and isIntact touch only regions, which the race detector does not watch. Asking it
// about each cell would be a quarter of the demo's time there.
//
//go:norace
func stamp(tile []float64, number int) {
	for cell := range tile {
		tile[cell] = cellValue(number, cell)
	}
}

//go:norace
func isIntact(tile []float64, number int) bool {
	for cell, value := range tile {
		if value != cellValue(number, cell) {
			return false
		}
	}
	return true
}
