package mem

import (
	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/dma/layout"
)

// A Route is a Move that has been looked up, to be made many times. The zero Route never moves.
type Route struct {
	// first, claim and second are from claimFor.
	first, second *fileView
	claim         uint64
	between       bool
	dst, src      run
	// Moved, unless it is nil, is called after each move.
	Moved func()
}

// Route sets a zero Route, unless Move could not succeed, and reports whether it did.
func (s *Space) Route(r *Route, dst, src *Location, n int64) bool {
	to, from := s.viewsOf(dst, src, n)
	if to == nil || !to.pinAndFind(&r.dst, dst, n) || !from.pinAndFind(&r.src, src, n) {
		return false
	}
	r.first, r.claim, r.second = s.claimFor(to, from, dst.key, src.key)
	r.between = to != from
	return true
}

func (v *fileView) pinAndFind(r *run, at *Location, n int64) bool {
	p, pinned := v.pin(at.key)
	if !pinned {
		return false
	}
	defer v.unpin(p)
	return v.find(r, at, n)
}

// EndRoutes makes the moves of every Route fail from now on.
func (s *Space) EndRoutes() { s.restrict(routesEnded) }

// Move is as for a Space.
func (r *Route) Move() (moved bool) {
	if r.first == nil {
		return false
	}
	i := myLane()
	lane := r.first.takeLane(i, r.claim, routesEnded)
	if lane == nil {
		return false
	}
	dst, src := &r.dst, &r.src
	var secondLane *cpu.Word
	if r.second != nil {
		if secondLane = r.second.takeLane(i, claimOf(src.key, 0, 0), routesEnded); secondLane == nil {
			r.first.releaseWord(lane)
			return false
		}
	}
	if dst.change()|src.change() == 0 {
		layout.Move(dst.memory, src.memory)
		if moved = dst.change()|src.change() == 0; moved {
			r.first.count(i, r.between)
		}
	}
	if r.second != nil {
		r.second.releaseWord(secondLane)
	}
	r.first.releaseWord(lane)
	if moved && r.Moved != nil {
		r.Moved()
	}
	return moved
}
