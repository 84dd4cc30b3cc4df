package device

import (
	"math/bits"
	"slices"

	"github.com/sluice/sluice/gpu"
)

// A driver allocation takes tens of microseconds, and freeing one waits for the whole
// GPU. So small blocks are cut from slabs, each for one power of two.
const (
	// slabBytes is the unit in which the driver maps memory.
	slabBytes = 2 << 20
	// leastShift gives the alignment that the driver's own allocations have.
	leastShift = 8
	classes    = 12
)

type slab struct {
	class int
	// free holds the offsets of the blocks that were given back. Those from fresh on
	// have never been used.
	free  []int32
	fresh int32
}

func (s *slab) full() bool { return len(s.free) == 0 && s.fresh == slabBytes }

// slabs holds, by class, the allocations that have room.
type slabs [classes][]*allocation

func classOf(bytes int64) (class int, small bool) {
	class = max(bits.Len64(uint64(bytes-1))-leastShift, 0)
	return class, class < classes
}

func (all *slabs) add(a *allocation, class int) {
	a.slab, all[class] = &slab{class: class}, append(all[class], a)
}

func (all *slabs) take(class int) (Block, bool) {
	if len(all[class]) == 0 {
		return Block{}, false
	}
	a := all[class][0]
	s, offset := a.slab, a.slab.fresh
	if last := len(s.free) - 1; last >= 0 {
		offset, s.free = s.free[last], s.free[:last]
	} else {
		s.fresh += 1 << (leastShift + class)
	}
	if a.blocks++; s.full() {
		all[class] = all[class][1:]
	}
	return Block{Pointer: a.Base + gpu.Pointer(offset), within: a}, true
}

// give takes a block back, and reports whether it has let go of its slab. It keeps an
// empty one only if no other of the class has room.
func (all *slabs) give(b Block) bool {
	a, s := b.within, b.within.slab
	if s.full() {
		all[s.class] = append(all[s.class], a)
	}
	if s.free = append(s.free, int32(b.Pointer-a.Base)); a.blocks > 0 || len(all[s.class]) == 1 {
		return false
	}
	all[s.class] = slices.DeleteFunc(all[s.class], func(other *allocation) bool { return other == a })
	return true
}

func (all *slabs) dropEmpty() (empty []*allocation) {
	for class := range all {
		all[class] = slices.DeleteFunc(all[class], func(a *allocation) bool {
			if a.blocks == 0 {
				empty = append(empty, a)
			}
			return a.blocks == 0
		})
	}
	return empty
}
