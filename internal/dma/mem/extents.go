package mem

import (
	"cmp"

	"github.com/google/btree"
)

// An extent is a range of a file or of addresses.
type extent struct{ at, bytes int64 }

func (e extent) end() int64 { return e.at + e.bytes }

func roundUp(n, unit int64) int64   { return (n + unit - 1) &^ (unit - 1) }
func roundDown(n, unit int64) int64 { return n &^ (unit - 1) }

const treeDegree = 16

// An extentSet holds extents that do not overlap. It ignores empty ones, and the zero extentSet ignores all.
type extentSet struct{ tree *btree.BTreeG[extent] }

func newExtentSet() extentSet {
	return extentSet{btree.NewG(treeDegree, func(a, b extent) bool { return a.at < b.at })}
}

func (s extentSet) add(e extent) {
	if e.bytes > 0 && s.tree != nil {
		s.tree.ReplaceOrInsert(e)
	}
}

func (s extentSet) remove(e extent) {
	if e.bytes > 0 && s.tree != nil {
		s.tree.Delete(e)
	}
}

// before returns the last extent that starts before a position, or an empty one.
func (s extentSet) before(at int64) (last extent) {
	s.tree.DescendLessOrEqual(extent{at: at - 1}, func(e extent) bool {
		last = e
		return false
	})
	return last
}

func (s extentSet) overlaps(e extent) bool {
	last := s.before(e.end())
	return e.bytes > 0 && last.bytes > 0 && last.end() > e.at
}

// A freeList hands out extents by best fit, and merges neighbours when they are given back.
type freeList struct {
	byPlace extentSet
	bySize  *btree.BTreeG[extent]
}

func newFreeList() freeList {
	return freeList{newExtentSet(), btree.NewG(treeDegree, func(a, b extent) bool {
		return cmp.Or(cmp.Compare(a.bytes, b.bytes), cmp.Compare(a.at, b.at)) < 0
	})}
}

func (f freeList) insert(e extent) {
	if e.bytes > 0 {
		f.byPlace.add(e)
		f.bySize.ReplaceOrInsert(e)
	}
}

// cut takes a part out of an extent that is in the list.
func (f freeList) cut(whole, part extent) {
	f.byPlace.remove(whole)
	f.bySize.Delete(whole)
	f.insert(extent{whole.at, part.at - whole.at})
	f.insert(extent{part.end(), whole.end() - part.end()})
}

func (f freeList) take(bytes int64) (taken extent, found bool) {
	var best extent
	f.bySize.AscendGreaterOrEqual(extent{bytes: bytes}, func(e extent) bool {
		best, found = e, true
		return false
	})
	if found {
		taken = extent{best.at, bytes}
		f.cut(best, taken)
	}
	return taken, found
}

// give adds e to the list, and returns the merged extent that contains it.
func (f freeList) give(e extent) extent {
	if left := f.byPlace.before(e.at); left.bytes > 0 && left.end() == e.at {
		f.cut(left, left)
		e = extent{left.at, left.bytes + e.bytes}
	}
	if right, found := f.byPlace.tree.Get(extent{at: e.end()}); found {
		f.cut(right, right)
		e.bytes += right.bytes
	}
	f.insert(e)
	return e
}
