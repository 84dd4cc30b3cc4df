package mem

import (
	goruntime "runtime"
	"sync/atomic"
	"unsafe"

	"github.com/sluice/sluice/internal/mark"
)

const laneBits = 4

// lanes keep mappings in place during a short move, for one locked instruction where two
// pins take four. A mover takes a lane and then sees that its segments are in use; whoever
// unmaps ends their use and then waits out the lanes. So one of the two sees the other.
//
// Nothing that holds a lane waits for anything.
type lanes struct {
	shut atomic.Bool
	all  [1 << laneBits]struct {
		_ [lineBytes - 16]byte
		// Each word is twice the number of moves that it has seen through, plus one
		// while it is taken.
		within, between mark.Word
	}
}

// take returns a word that it has made odd, and its value before, or nil. Store that value
// to give it back, or two more to count a move.
func (l *lanes) take(between bool) (*mark.Word, uint64) {
	// The address of its stack keeps a goroutine to one lane, and most others off it.
	var here byte
	lane := &l.all[uint64(uintptr(unsafe.Pointer(&here))>>11)*0x9e3779b97f4a7c15>>(64-laneBits)]
	word := &lane.within
	if between {
		word = &lane.between
	}
	if before := word.Load() &^ 1; word.Claim(before, before+1) {
		return word, before
	}
	return nil, 0
}

// waitOut returns once each lane that was taken has been given back.
func (l *lanes) waitOut() {
	for i := range l.all {
		for _, word := range []*mark.Word{&l.all[i].within, &l.all[i].between} {
			for seen := word.Load(); seen%2 == 1 && word.Load() == seen; {
				goruntime.Gosched()
			}
		}
	}
}

// Moves returns how many calls of Move have succeeded, within one rank and between two. It
// takes no lock, and works after Close.
func (s *Space) Moves() (within, between uint64) {
	for i := range s.lanes.all {
		within += s.lanes.all[i].within.Load() / 2
		between += s.lanes.all[i].between.Load() / 2
	}
	return within, between
}

// Shut makes Move fail from now on, and waits for the calls that are under way.
func (s *Space) Shut() {
	s.lanes.shut.Store(true)
	s.lanes.waitOut()
}
