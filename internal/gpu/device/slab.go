package device

import (
	"math/bits"
	"slices"

	"github.com/sluice/sluice/gpu"
)

// A driver allocation takes tens of microseconds, and freeing one waits for the whole GPU. So small blocks are cut
// from slabs. Each slab holds blocks of one size class, which is a power of two.
const (
	// slabBytes is the unit in which the driver maps memory.
	slabBytes = 2 << 20
	// minBlockShift gives the smallest block the same alignment as the driver's own allocations.
	minBlockShift = 8
	sizeClasses   = 12
)

type slab struct {
	class int
	// free holds the offsets of freed blocks. The offsets from usedBytes on have never been used.
	free      []int32
	usedBytes int32
}

func (s *slab) full() bool { return len(s.free) == 0 && s.usedBytes == slabBytes }

// slabs holds, by size class, the slabs that have a free block.
type slabs [sizeClasses][]*allocation

func classOf(bytes int64) (class int, small bool) {
	class = max(bits.Len64(uint64(bytes-1))-minBlockShift, 0)
	return class, class < sizeClasses
}

func (all *slabs) add(a *allocation, class int) {
	a.slab = &slab{class: class}
	all[class] = append(all[class], a)
}

func (all *slabs) take(class int) (Block, bool) {
	if len(all[class]) == 0 {
		return Block{}, false
	}
	a := all[class][0]
	s, offset := a.slab, a.slab.usedBytes
	if last := len(s.free) - 1; last >= 0 {
		offset, s.free = s.free[last], s.free[:last]
	} else {
		s.usedBytes += 1 << (minBlockShift + class)
	}
	a.blocks++
	if s.full() {
		all[class] = all[class][1:]
	}
	return Block{Pointer: a.Base + gpu.Pointer(offset), allocation: a}, true
}

// put returns a block to its slab, and reports whether the slab was dropped and must now be freed. An empty slab
// is kept only if no other slab of its class has a free block.
func (all *slabs) put(b Block) bool {
	a, s := b.allocation, b.allocation.slab
	if s.full() {
		all[s.class] = append(all[s.class], a)
	}
	s.free = append(s.free, int32(b.Pointer-a.Base))
	if a.blocks > 0 || len(all[s.class]) == 1 {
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
