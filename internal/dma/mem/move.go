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

// A run is one end of a move. Its memory may be accessed only under a hold, and only while keyMismatch returns 0.
type run struct {
	key    key
	memory []byte
	// rowKey is the first word of the allocation's row. It equals key until the allocation is freed.
	rowKey *atomic.Uint64
}

// keyMismatch returns 0 until the allocation is freed. It is not a bool, so that one branch can test both ends.
func (r *run) keyMismatch() key { return key(r.rowKey.Load()) ^ r.key }

// Move makes a move of n bytes, and reports whether it succeeded.
func (s *Space) Move(dst, src *Location, n int64) (moved bool) {
	to, from := s.viewsOf(dst, src, n)
	if to == nil {
		return false
	}
	first, claim, second := s.claimFor(to, from, dst.key, src.key)
	i := myLane()
	lane := first.takeLane(i, claim, movesEnded)
	if lane == nil {
		return false
	}
	var secondLane *cpu.Word
	if second != nil {
		secondLane = second.takeLane(i, claimOf(src.key, 0, 0), movesEnded)
		if secondLane == nil {
			first.releaseWord(lane)
			return false
		}
	}
	var dstRun, srcRun run
	if to.lookUp(&dstRun, dst, n) && from.lookUp(&srcRun, src, n) {
		layout.Move(dstRun.memory, srcRun.memory)
		moved = dstRun.keyMismatch()|srcRun.keyMismatch() == 0
	}
	if moved {
		first.countMove(i, to != from)
	}
	if second != nil {
		second.releaseWord(secondLane)
	}
	first.releaseWord(lane)
	return moved
}

// A CachedMove is a move whose memory has been looked up, so that it can be repeated cheaply. The zero value never moves.
type CachedMove struct {
	// first, claim and second come from claimFor.
	first, second *fileView
	claim         uint64
	dst, src      run
	betweenRanks  bool
	// Moved, unless it is nil, is called after each successful move.
	Moved func()
}

// CacheMove looks up a move of n bytes, and reports whether the move is possible. If so, it sets m.
func (s *Space) CacheMove(m *CachedMove, dst, src *Location, n int64) bool {
	to, from := s.viewsOf(dst, src, n)
	found := CachedMove{betweenRanks: to != from}
	if to == nil || !to.pinAndLookUp(&found.dst, dst, n) || !from.pinAndLookUp(&found.src, src, n) {
		return false
	}
	found.first, found.claim, found.second = s.claimFor(to, from, dst.key, src.key)
	*m = found
	return true
}

// Move is like [Space.Move]. The two share no code for their lanes, because a small move would feel each further call.
func (m *CachedMove) Move() (moved bool) {
	if m.first == nil {
		return false
	}
	i := myLane()
	lane := m.first.takeLane(i, m.claim, cachedMovesEnded)
	if lane == nil {
		return false
	}
	var secondLane *cpu.Word
	if m.second != nil {
		secondLane = m.second.takeLane(i, claimOf(m.src.key, 0, 0), cachedMovesEnded)
		if secondLane == nil {
			m.first.releaseWord(lane)
			return false
		}
	}
	if m.dst.keyMismatch()|m.src.keyMismatch() == 0 {
		layout.Move(m.dst.memory, m.src.memory)
		moved = m.dst.keyMismatch()|m.src.keyMismatch() == 0
	}
	if moved {
		m.first.countMove(i, m.betweenRanks)
	}
	if m.second != nil {
		m.second.releaseWord(secondLane)
	}
	m.first.releaseWord(lane)
	if moved && m.Moved != nil {
		m.Moved()
	}
	return moved
}

// EndCachedMoves makes every CachedMove fail from now on.
func (s *Space) EndCachedMoves() { s.restrict(cachedMovesEnded) }

// viewsOf returns the views of a move's ends. It returns nil if a view is not open, or if the two runs overlap.
func (s *Space) viewsOf(dst, src *Location, n int64) (to, from *fileView) {
	to, from = s.openedView(dst), s.openedView(src)
	if from == nil || n < 0 ||
		to == from && dst.key == src.key && max(dst.offset, src.offset)-min(dst.offset, src.offset) < n {
		return nil, nil
	}
	return to, from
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

// lookUp sets r to the n bytes at a location, and reports whether they exist and are mapped. The caller needs a hold.
func (v *fileView) lookUp(r *run, at *Location, n int64) bool {
	k := at.key
	if !v.table.live(k) {
		return false
	}
	row := v.table.row(k)
	s := v.listed(key(row.segment.Load()))
	if s == nil || at.offset < 0 || at.offset > row.bytes.Load()-n {
		return false
	}
	r.key, r.rowKey = k, &row.key
	r.memory = s.memory[int64(row.offset.Load())+at.offset:][:n]
	return true
}

func (v *fileView) pinAndLookUp(r *run, at *Location, n int64) bool {
	p, pinned := v.pin(at.key)
	if !pinned {
		return false
	}
	defer v.unpin(p)
	return v.lookUp(r, at, n)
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
