package main

import (
	"fmt"

	"github.com/sluice/sluice/dma"
)

// A box is the cells from lo up to, but not including, hi.
type box struct{ lo, hi [3]int }

// split divides a cube into one block for each rank, by repeatedly cutting across the longest edge.
func split(side, ranks int) ([]box, error) {
	blocks := box{hi: [3]int{side, side, side}}.split(ranks)
	for _, b := range blocks {
		if b.cells() <= 0 {
			return nil, fmt.Errorf("a cube of side %d is too small for %d ranks; raise -side", side, ranks)
		}
	}
	return blocks, nil
}

func (b box) split(parts int) []box {
	if parts == 1 {
		return []box{b}
	}
	shape, axis := b.shape(), 0
	for d := range shape {
		if shape[d] > shape[axis] {
			axis = d
		}
	}
	low, high := b, b
	low.hi[axis] = b.lo[axis] + shape[axis]*(parts/2)/parts
	high.lo[axis] = low.hi[axis]
	return append(low.split(parts/2), high.split(parts-parts/2)...)
}

func (b box) shape() []int { return []int{b.hi[0] - b.lo[0], b.hi[1] - b.lo[1], b.hi[2] - b.lo[2]} }

func (b box) cells() int {
	shape := b.shape()
	return max(shape[0], 0) * max(shape[1], 0) * max(shape[2], 0)
}

// withHalo adds a layer of cells on every side. The halo cells outside the cube stay at zero.
func (b box) withHalo() box {
	for d := range 3 {
		b.lo[d]--
		b.hi[d]++
	}
	return b
}

// faceTowards returns the cells of b that are adjacent to the cells of other. There may be none.
func (b box) faceTowards(other box) (face box) {
	for axis := range 3 {
		if b.hi[axis] != other.lo[axis] && b.lo[axis] != other.hi[axis] {
			continue
		}
		other.lo[axis]--
		other.hi[axis]++
		for d := range 3 {
			face.lo[d], face.hi[d] = max(b.lo[d], other.lo[d]), min(b.hi[d], other.hi[d])
		}
		return face
	}
	return box{}
}

// in returns the view of r that holds the cells of b, given that r holds the cells of whole.
func (b box) in(r dma.Region, whole box) dma.Region {
	for d := range 3 {
		r = r.Range(d, b.lo[d]-whole.lo[d], b.hi[d]-whole.lo[d])
	}
	return r
}
