package mem

import (
	goruntime "runtime"

	"github.com/sluice/sluice/internal/layout"
)

// A Route is a Move that has been looked up, to be made many times. The zero Route never moves.
type Route struct {
	lanes    *lanes
	road     *road
	dst, src run
	// Moved, unless it is nil, is called after each move.
	Moved func()
}

// Route sets a zero Route, unless Move could not succeed, and reports whether it did.
func (s *Space) Route(r *Route, dst, src *Spot, n int64) bool {
	to, from := s.views(dst, src, n)
	if to == nil {
		return false
	}
	road := s.lanes.of(to != from)
	lane := road.mine()
	count, taken := take(lane)
	for ; !taken; count, taken = take(lane) {
		goruntime.Gosched()
	}
	defer lane.Store(count)
	if s.lanes.shut.Load() || !to.find(&r.dst, dst, n) || !from.find(&r.src, src, n) {
		return false
	}
	r.lanes, r.road = s.lanes, road
	return true
}

// EndRoutes makes the moves of every Route fail from now on.
func (s *Space) EndRoutes() { s.lanes.routesEnded.Store(true) }

// Move is as for a Space.
func (r *Route) Move() bool {
	if r.road == nil {
		return false
	}
	lane := r.road.mine()
	count, taken := take(lane)
	if !taken {
		return false
	}
	if r.lanes.routesEnded.Load() {
		lane.Store(count)
		return false
	}
	dst, src := &r.dst, &r.src
	if dst.change()|src.change() != 0 || min(dst.segment.users.Load(), src.segment.users.Load()) == 0 {
		lane.Store(count)
		return false
	}
	layout.Move(dst.memory, src.memory)
	if dst.change()|src.change() != 0 {
		discardFreed(dst, src)
		lane.Store(count)
		return false
	}
	if lane.Store(count + 2); r.Moved != nil {
		r.Moved()
	}
	return true
}
