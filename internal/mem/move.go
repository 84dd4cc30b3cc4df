package mem

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/layout"
)

// A Spot is a place in a host allocation of some rank.
type Spot struct {
	Rank        int32
	incarnation uint32
	key         key
	offset      int64
}

// Set assigns in place, which costs less than copying a Spot that was just made.
func (at *Spot) Set(rank int32, h *Handle, offset int64) {
	at.Rank, at.incarnation, at.key, at.offset = rank, h.Incarnation, h.key(), offset
}

// A run is a spot that has been looked up. It holds no pin, so its pointers may be followed
// only in a lane, and only while its segment has users.
type run struct {
	memory  []byte
	segment *segment
	// owner is the first word of the allocation's entry, and holds key while that lives.
	owner *atomic.Uint64
	key   key
	// start and bytes place the allocation in the segment.
	start, bytes int64
}

func (r *run) mapped() bool { return r.segment.users.Load() != 0 }
func (r *run) live() bool   { return r.change() == 0 }

// change is 0 while the allocation lives. Several can be tested with one branch.
func (r *run) change() key { return key(r.owner.Load()) ^ r.key }

// Move is the quick way to copy a few contiguous bytes between allocations that Pin has
// mapped before. It checks all that Check, Pin and Release do, and that the runs lie within
// their allocations and do not overlap, but it does not say why it reports false. It has
// then moved nothing, unless an end was freed meanwhile. It may be called during Close, and after.
func (s *Space) Move(dst, src *Spot, n int64) bool {
	to, from := s.views(dst, src, n)
	if to == nil {
		return false
	}
	lane := s.lanes.of(to != from).mine()
	count, taken := take(lane)
	if !taken {
		return false
	}
	var d, r run
	if !s.lanes.shut.Load() && to.find(&d, dst, n) && from.find(&r, src, n) && d.mapped() && r.mapped() {
		if layout.Move(d.memory, r.memory); d.live() && r.live() {
			lane.Store(count + 2)
			return true
		}
		discardFreed(&d, &r)
	}
	lane.Store(count)
	return false
}

// views returns those of two spots, or nil if either is not open or their runs overlap.
func (s *Space) views(dst, src *Spot, n int64) (to, from *view) {
	to, from = s.opened(dst), s.opened(src)
	if from == nil || n < 0 || to == from && dst.key == src.key && max(dst.offset, src.offset)-min(dst.offset, src.offset) < n {
		return nil, nil
	}
	return to, from
}

func (s *Space) opened(at *Spot) *view {
	if rank := int(at.Rank); uint(rank) < uint(len(s.peers)) && s.incarnations[rank] == at.incarnation {
		if p := s.peers[rank].Load(); p != nil {
			return p.view
		}
	}
	return nil
}

// find sets r to n bytes from a spot, if they exist and are mapped. It needs a lane.
func (v *view) find(r *run, at *Spot, n int64) bool {
	k := at.key
	if !v.table.live(k) {
		return false
	}
	row := v.table.row(k)
	in, start, bytes := key(row.segment.Load()), int64(row.offset.Load()), int64(row.bytes.Load())
	// The slot may have been reused meanwhile.
	if key(row.key.Load()) != k || at.offset < 0 || at.offset > bytes-n {
		return false
	}
	s := v.listed(in)
	if s == nil {
		return false
	}
	r.memory, r.segment, r.owner, r.key, r.start, r.bytes = s.memory[start+at.offset:][:n], s, &row.key, k, start, bytes
	return true
}

// discardFreed gives back the pages that touching dead bytes has brought back.
func discardFreed(runs ...*run) {
	for _, r := range runs {
		if !r.live() {
			discard(r.segment.memory[r.start:][:r.bytes])
		}
	}
}
