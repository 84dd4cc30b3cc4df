package mem

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/layout"
)

// A move is a small contiguous copy between host allocations that Pin has mapped before. It takes no lock. In place of
// two pins it takes a lane (hold.go), which costs one atomic instruction.
//
// A move checks everything that Check, Pin and Release do, and that its two runs lie within their allocations and do
// not overlap. If a check fails, it reports false without a reason. It has then copied nothing, unless an end was
// freed during the copy. A move may be tried during Close, and after it.

// A Location is an offset in a host allocation of some rank.
type Location struct {
	Rank        int32
	incarnation uint32
	key         key
	offset      int64
}

// Set assigns the Location in place, which is faster than copying one that was just built.
func (at *Location) Set(rank int32, h *region.Handle, offset int64) {
	at.Rank, at.incarnation, at.key, at.offset = rank, h.Incarnation, keyOf(*h), offset
}

// A Route is a move whose memory has been looked up, so that it can be repeated cheaply. The zero Route never moves.
type Route struct {
	// first, claim and second come from claimFor.
	first, second *fileView
	claim         uint64
	dst, src      run
	// Moved, unless it is nil, is called after each successful move.
	Moved func()
}

// A run is one end of a move. Its memory may be accessed only under a hold, and only while change returns 0.
type run struct {
	view   *fileView
	key    key
	memory []byte
	// rowKey is the first word of the allocation's row. It equals key until the allocation is freed.
	rowKey *atomic.Uint64
}

// change returns 0 until the allocation is freed. It is not a bool, so that one branch can test both ends.
func (r *run) change() key { return key(r.rowKey.Load()) ^ r.key }

// Move makes a move of n bytes, and reports whether it succeeded.
func (s *Space) Move(dst, src *Location, n int64) bool {
	var r Route
	return s.setViews(&r, dst, src, n) && r.move(movesEnded, dst, src, n)
}

// Route looks up a move of n bytes, and reports whether the move is possible. If so, it sets r.
func (s *Space) Route(r *Route, dst, src *Location, n int64) bool {
	var found Route
	if !s.setViews(&found, dst, src, n) || !found.dst.pinAndLookUp(dst, n) || !found.src.pinAndLookUp(src, n) {
		return false
	}
	*r = found
	return true
}

// Move makes the move, and reports whether it succeeded.
func (r *Route) Move() bool { return r.first != nil && r.move(routesEnded, nil, nil, 0) }

// EndRoutes makes the moves of every Route fail from now on.
func (s *Space) EndRoutes() { s.restrict(routesEnded) }

// move copies the bytes, unless a view has reached the given restriction. If dst is not nil, it first looks up the
// memory of dst and src, which is safe only after it has taken its lanes.
func (r *Route) move(limit restriction, dst, src *Location, n int64) (moved bool) {
	i := myLane()
	lane := r.first.takeLane(i, r.claim, limit)
	if lane == nil {
		return false
	}
	var secondLane *cpu.Word
	if r.second != nil {
		secondLane = r.second.takeLane(i, claimOf(r.src.key, 0, 0), limit)
		if secondLane == nil {
			r.first.releaseWord(lane)
			return false
		}
	}
	if dst == nil && r.dst.change()|r.src.change() == 0 || dst != nil && r.dst.lookUp(dst, n) && r.src.lookUp(src, n) {
		layout.Move(r.dst.memory, r.src.memory)
		moved = r.dst.change()|r.src.change() == 0
	}
	if moved {
		r.first.countMove(i, r.dst.view != r.src.view)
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

// setViews sets all of a Route but its memory. It reports false if a view is not open, or if the two runs overlap.
func (s *Space) setViews(r *Route, dst, src *Location, n int64) bool {
	to, from := s.openedView(dst), s.openedView(src)
	if to == nil || from == nil || n < 0 ||
		to == from && dst.key == src.key && max(dst.offset, src.offset)-min(dst.offset, src.offset) < n {
		return false
	}
	r.dst.view, r.dst.key = to, dst.key
	r.src.view, r.src.key = from, src.key
	r.first, r.claim, r.second = s.claimFor(to, from, dst.key, src.key)
	return true
}

func (s *Space) openedView(at *Location) *fileView {
	if rank := int(at.Rank); uint(rank) < uint(len(s.peers)) && s.incarnations[rank] == at.incarnation {
		if p := s.peers[rank].Load(); p != nil {
			return p.view
		}
	}
	return nil
}

// claimFor returns the view whose lane a move takes, and the claim to store there. One claim holds both ends, unless
// they belong to two other ranks. In that case second is the source's view, and the move needs a lane there too.
func (s *Space) claimFor(to, from *fileView, dst, src key) (first *fileView, claim uint64, second *fileView) {
	switch {
	case from == to:
		return to, claimOf(dst, src, 0), nil
	case from == s.own:
		return to, claimOf(dst, 0, src), nil
	case to == s.own:
		return from, claimOf(src, 0, dst), nil
	}
	return to, claimOf(dst, 0, 0), from
}

// takeLane stores a claim in lane i. It returns nil if the lane is taken, or if the view has reached the restriction.
func (v *fileView) takeLane(i, claim uint64, limit restriction) *cpu.Word {
	lane := &v.holds.lines[i%lanes].lane
	if !lane.Claim(0, claim) {
		return nil
	}
	if v.restricted(limit) {
		v.releaseWord(lane)
		return nil
	}
	return lane
}

// lookUp sets the run's memory, and reports whether n bytes exist there and are mapped. The caller must have a hold.
func (r *run) lookUp(at *Location, n int64) bool {
	v := r.view
	if !v.table.live(r.key) {
		return false
	}
	row := v.table.row(r.key)
	s := v.listed(key(row.segment.Load()))
	if s == nil || at.offset < 0 || at.offset > row.bytes.Load()-n {
		return false
	}
	r.memory, r.rowKey = s.memory[int64(row.offset.Load())+at.offset:][:n], &row.key
	return true
}

func (r *run) pinAndLookUp(at *Location, n int64) bool {
	p, pinned := r.view.pin(r.key)
	if !pinned {
		return false
	}
	defer r.view.unpin(p)
	return r.lookUp(at, n)
}

// countMove counts a move for lane i, which the caller must have taken.
func (v *fileView) countMove(i uint64, betweenRanks bool) {
	word := &v.moves[i%lanes].within
	if betweenRanks {
		word = &v.moves[i%lanes].between
	}
	word.Add(1)
}

type moveCounts struct{ within, between uint64 }

func (c *moveCounts) add(v *fileView) {
	for i := range v.moves {
		c.within += v.moves[i].within.Load()
		c.between += v.moves[i].between.Load()
	}
}

// Moves returns how many moves have succeeded, within one rank and between two. It takes no lock, and works after Close.
func (s *Space) Moves() (within, between uint64) {
	list := s.views.Load()
	counts := list.earlier
	counts.add(s.own)
	for _, v := range list.peers {
		counts.add(v)
	}
	return counts.within, counts.between
}
