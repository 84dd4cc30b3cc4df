package mem

import (
	"slices"
	"sync"
	"time"
)

// sweepInterval is how long memory may stay in use after another process has released a hold or ended a segment.
const sweepInterval = time.Second

// A sweeper is the goroutine that frees and unmaps what copies leave behind. A copy cannot do that itself, because it
// ends under the rank's lock. Join starts the sweeper, and StopMoves stops it.
type sweeper struct {
	// woken has room for one value.
	woken   chan struct{}
	stopped chan struct{}
	stop    sync.Once
	running sync.WaitGroup

	// mu is held during a sweep.
	mu sync.Mutex
}

func (w *sweeper) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

// sweepUntilStopped sweeps when it is woken. It also uses a timer, but only while another process may leave it work.
func (s *Space) sweepUntilStopped() {
	var tick <-chan time.Time
	for {
		select {
		case <-s.sweeper.stopped:
			return
		case <-s.sweeper.woken:
		case <-tick:
			tick = nil
			s.forgetRefusals()
		}
		s.sweep()
		if tick == nil && (len(s.views.Load().peers) > 0 || s.quarantine.anyHeld() || s.refused.Load()) {
			tick = time.After(sweepInterval)
		}
	}
}

// sweep reclaims what is no longer held, and unmaps what peers have freed.
func (s *Space) sweep() {
	s.sweeper.mu.Lock()
	defer s.sweeper.mu.Unlock()
	s.reclaim(s.quarantine.takeAll())
	for _, v := range s.views.Load().peers {
		if !v.restricted(dropped) {
			s.unmapEnded(v)
		} else if v.holds.idle() {
			s.closeView(v)
		}
	}
}

func (s *Space) unmapEnded(v *fileView) {
	ended := v.table.segmentsEnded.Load()
	if ended == v.swept && !v.hasReplaced() {
		return
	}
	v.swept = ended
	for _, gone := range v.takeSegments(func(k key) bool { return key(v.table.segmentRow(k).key.Load()) == k }) {
		s.system.Unmap(gone.memory)
		s.refusedBytes.Store(0)
	}
}

// closeView unmaps a peer's view, which must have been dropped and have no holds.
func (s *Space) closeView(v *fileView) {
	s.mu.Lock()
	list := *s.views.Load()
	list.peers = slices.DeleteFunc(slices.Clone(list.peers), func(other *fileView) bool { return other == v })
	list.earlier.add(v)
	s.views.Store(&list)
	s.mu.Unlock()
	v.close(s.system.Unmap)
	s.refusedBytes.Store(0)
}
