package demo

import "iter"

// The workload is modelled on a Realm job that froze with one copy left to complete.
const (
	Copies    = 62361
	tileSide  = 30
	tileCells = tileSide * tileSide
	// roundTiles is how many tiles each rank sends, and how many it receives, in a round.
	roundTiles = 256
)

// A tileCopy is one of the demo's copies. Every rank computes all of them.
type tileCopy struct {
	src, dst, requester int
	// slot is the tile's index in both the source array and the destination array.
	slot int
}

// planTile returns the copy with the given number. In each turn, every rank r sends one tile to rank r+d, wrapping
// around. The distance d changes from turn to turn.
func planTile(number, ranks int) tileCopy {
	turn, src := number/ranks, number%ranks
	c := tileCopy{src: src, dst: (src + 1 + turn%max(ranks-1, 1)) % ranks, slot: turn % roundTiles}
	// The source requests half of the copies, and the destination a quarter. A third rank requests the rest, if the job
	// has one.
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

// stamp writes a copy's data into a tile, and isIntact verifies it. They access only regions, which the race detector
// cannot check. Instrumenting them anyway would take a quarter of the demo's time under the detector.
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
