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
	// routesEnded is set if shut is.
	shut, routesEnded atomic.Bool
	// within is for moves within a rank, and between for those between two.
	within, between road
}

// A road has a word for each lane: twice the number of moves that it has seen through, plus
// one while it is taken.
type road [1 << laneBits]struct {
	_    [lineBytes - 8]byte
	word mark.Word
}

func (l *lanes) of(between bool) *road {
	if between {
		return &l.between
	}
	return &l.within
}

// mine goes by the address of the stack, which keeps a goroutine to one lane, and most
// others off it.
func (r *road) mine() *mark.Word {
	var here byte
	return &r[uint64(uintptr(unsafe.Pointer(&here))>>11)*0x9e3779b97f4a7c15>>(64-laneBits)].word
}

// take returns a lane's value before it was taken. Store that to give it back, or two more
// to count a move.
func take(lane *mark.Word) (before uint64, taken bool) {
	before = lane.Load() &^ 1
	return before, lane.Claim(before, before+1)
}

// waitOut returns once each lane that was taken has been given back.
func (l *lanes) waitOut() {
	for _, r := range []*road{&l.within, &l.between} {
		for i := range r {
			for seen := r[i].word.Load(); seen%2 == 1 && r[i].word.Load() == seen; {
				goruntime.Gosched()
			}
		}
	}
}

func (r *road) moves() (n uint64) {
	for i := range r {
		n += r[i].word.Load() / 2
	}
	return n
}

// Moves returns how many moves have succeeded, within one rank and between two. It takes no
// lock, and works after Close.
func (s *Space) Moves() (within, between uint64) {
	return s.lanes.within.moves(), s.lanes.between.moves()
}

// Shut makes every move fail from now on, and waits for those that are under way.
func (s *Space) Shut() {
	s.EndRoutes()
	s.lanes.shut.Store(true)
	s.lanes.waitOut()
}
