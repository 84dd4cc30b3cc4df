package mem

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/layout"
)

// A Location is a place in a host allocation of some rank.
type Location struct {
	Rank        int32
	incarnation uint32
	key         key
	offset      int64
}

// Set assigns in place, which costs less than copying a Spot that was just made.
func (at *Location) Set(rank int32, h *region.Handle, offset int64) {
	at.Rank, at.incarnation, at.key, at.offset = rank, h.Incarnation, keyOf(*h), offset
}

// A run is a spot that has been looked up. It has no hold, so its memory may be touched only
// under one, and only after seeing that its allocation lives.
type run struct {
	memory []byte
	// owner is the first word of the allocation's row, and holds key while that lives.
	owner *atomic.Uint64
	key   key
}

// change is 0 while the allocation lives. Several can be tested with one branch.
func (r *run) change() key { return key(r.owner.Load()) ^ r.key }

// claimFor returns the view whose lane a move takes, and the claim that it puts there. One claim
// holds both ends, unless they belong to two other ranks. The source's view is then returned as
// second, and the move needs a lane of that too.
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

// takeLane returns a lane, or nil if it is taken or the view has reached a stage.
func (v *fileView) takeLane(i, claim uint64, end restriction) *cpu.Word {
	lane := &v.holds.lines[i%lanes].lane
	if !lane.Claim(0, claim) {
		return nil
	}
	if v.restricted(end) {
		v.releaseWord(lane)
		return nil
	}
	return lane
}

// count needs the lane.
func (v *fileView) count(i uint64, between bool) {
	word := &v.moves[i%lanes].within
	if between {
		word = &v.moves[i%lanes].between
	}
	word.Add(1)
}

// Move is the quick way to copy a few contiguous bytes between allocations that Pin has
// mapped before. It checks all that Check, Pin and Release do, and that the runs lie within
// their allocations and do not overlap, but it does not say why it reports false. It has
// then moved nothing, unless an end was freed meanwhile. It may be called during Close, and after.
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
		if secondLane = second.takeLane(i, claimOf(src.key, 0, 0), movesEnded); secondLane == nil {
			first.releaseWord(lane)
			return false
		}
	}
	var d, r run
	if to.find(&d, dst, n) && from.find(&r, src, n) {
		layout.Move(d.memory, r.memory)
		if moved = d.change()|r.change() == 0; moved {
			first.count(i, to != from)
		}
	}
	if second != nil {
		second.releaseWord(secondLane)
	}
	first.releaseWord(lane)
	return moved
}

// viewsOf returns the views of two spots, or nil if either is not open or their runs overlap.
func (s *Space) viewsOf(dst, src *Location, n int64) (to, from *fileView) {
	to, from = s.openedView(dst), s.openedView(src)
	if from == nil || n < 0 || to == from && dst.key == src.key && max(dst.offset, src.offset)-min(dst.offset, src.offset) < n {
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

// find sets r to n bytes from a spot, if they exist and are mapped. It needs a hold on the spot.
func (v *fileView) find(r *run, at *Location, n int64) bool {
	k := at.key
	if !v.table.live(k) {
		return false
	}
	row := v.table.row(k)
	s := v.listed(key(row.segment.Load()))
	if s == nil || at.offset < 0 || at.offset > row.bytes.Load()-n {
		return false
	}
	r.memory, r.owner, r.key = s.memory[int64(row.offset.Load())+at.offset:][:n], &row.key, k
	return true
}

type moveCounts struct{ within, between uint64 }

func (c *moveCounts) add(v *fileView) {
	for i := range v.moves {
		c.within += v.moves[i].within.Load()
		c.between += v.moves[i].between.Load()
	}
}

// Moves returns how many moves have succeeded, within one rank and between two. It takes no
// lock, and works after Close.
func (s *Space) Moves() (within, between uint64) {
	list := s.views.Load()
	counts := list.earlier
	counts.add(s.own)
	for _, v := range list.peers {
		counts.add(v)
	}
	return counts.within, counts.between
}
