package mem

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/memfd"
)

const (
	fileName = "sluice-memory"
	// fileLink is how /proc shows that file.
	fileLink = "/memfd:" + fileName
)

// A Address tells the ranks of a machine where to find a rank's file. They open it
// through /proc, which needs nothing from its owner, not even that it runs.
type Address struct {
	PID, FD int
	// Proof is random, and is also at the start of the file. The same PID and
	// FD may be something else in another container.
	Proof [proofBytes]byte
}

// A peer has no view if its memory cannot be mapped.
type peer struct {
	view *fileView
	// retry says that this may change, as when addresses or descriptors were short.
	retry bool
}

// A viewList is replaced, never changed, so that it can be read without a lock.
type viewList struct {
	// peers holds the views of other ranks that have not been closed.
	peers []*fileView
	// earlier has the moves of those that have.
	earlier moveCounts
}

// Address returns this rank's card.
func (s *Space) Address() Address { return s.address }

// Join places the Space in its job. reach gives the card of a rank whose memory
// may be mapped, and unmappable hears when that fails.
func (s *Space) Join(rank int, incarnations []uint32, reach func(rank int) (Address, bool), unmappable func(rank int, err error)) {
	s.rank, s.incarnations, s.addressOf, s.onMapFailure = rank, incarnations, reach, unmappable
	s.peers = make([]atomic.Pointer[peer], len(incarnations))
	s.peers[rank].Store(&peer{view: s.own})
	s.sweeper.running.Go(s.sweepUntilStopped)
}

// CanMap reports whether Pin is worth trying on a rank's host memory. The first call for a
// rank finds out by mapping its table. It may be called after Close.
func (s *Space) CanMap(rank int) bool { return s.view(rank) != nil }

// Refused reports whether any mapping has failed for lack of room. From then on, only Pin can
// tell whether an allocation of a rank that CanMap can be mapped.
func (s *Space) Refused() bool { return s.refused.Load() }

func (s *Space) view(rank int) *fileView {
	if p := s.peers[rank].Load(); p != nil {
		return p.view
	}
	return s.open(rank)
}

func (s *Space) open(rank int) *fileView {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.peers[rank].Load(); p != nil {
		return p.view
	}
	p := &peer{}
	defer s.peers[rank].Store(p)
	card, near := s.addressOf(rank)
	if !near || s.restriction == dropped {
		return nil
	}
	v, err := s.openView(card)
	if err != nil {
		p.retry = errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE)
		if p.retry {
			s.noteRefusal()
		}
		s.onMapFailure(rank, err)
		return nil
	}
	v.restrict(s.restriction)
	list := *s.views.Load()
	list.peers = append(slices.Clip(list.peers), v)
	s.views.Store(&list)
	s.sweeper.wake()
	p.view = v
	return v
}

var errOtherFile = errors.New("it is another process's file")

func (s *Space) openView(card Address) (_ *fileView, err error) {
	path := fmt.Sprintf("/proc/%d/fd/%d", card.PID, card.FD)
	// Merely opening a device or a pipe can have effects, so look first.
	name := make([]byte, len(fileLink))
	if _, err := unix.Readlink(path, name); err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	if string(name) != fileLink {
		return nil, fmt.Errorf("open %s: %w", path, errOtherFile)
	}
	v := &fileView{wakeSweeper: s.sweeper.wake}
	if v.fd, err = unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0); err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	defer func() {
		if err == nil {
			return
		}
		if v.header != nil {
			memfd.Unmap(v.header)
		}
		_ = unix.Close(v.fd)
	}()
	if v.header, err = s.mapPeer(v.fd, 0, tableBytes); err != nil {
		return nil, err
	}
	if v.table = tableAt(v.header); v.table.proof != card.Proof {
		return nil, fmt.Errorf("open %s: %w", path, errOtherFile)
	}
	if v.page, err = takeHoldPage(v.fd, v.table); err != nil {
		return nil, err
	}
	v.holds = holdsAt(v.page)
	return v, nil
}

var errStillNoRoom = fmt.Errorf("map shared memory: %w", unix.ENOMEM)

// mapPeer maps part of a peer's file. What has just not fitted is not tried for each copy.
func (s *Space) mapPeer(fd int, offset, bytes int64) (memory []byte, err error) {
	if refused := s.refusedBytes.Load(); refused > 0 && bytes >= refused {
		return nil, errStillNoRoom
	}
	if err = s.system.CheckAddressRoom(bytes); err == nil {
		memory, err = memfd.Map(fd, offset, bytes)
	}
	if errors.Is(err, unix.ENOMEM) {
		s.refusedBytes.Store(bytes)
	}
	return memory, err
}

func (s *Space) noteRefusal() {
	if !s.refused.Swap(true) {
		s.sweeper.wake()
	}
}

// forgetRefusals lets the next copy try again what could not be mapped for lack of room.
func (s *Space) forgetRefusals() {
	if !s.refused.Load() {
		return
	}
	s.refusedBytes.Store(0)
	s.mu.Lock()
	defer s.mu.Unlock()
	for rank := range s.peers {
		if p := s.peers[rank].Load(); p != nil && p.retry {
			s.peers[rank].Store(nil)
		}
	}
}

// Drop lets go of the memory of a rank that this one has given up on, which would otherwise
// outlive its owner. It does not wait: the memory is unmapped once no copy holds it.
func (s *Space) Drop(rank int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replace(rank, &peer{})
	s.sweeper.wake()
}

// replace drops the view of another rank, if there is one. It needs the mutex.
func (s *Space) replace(rank int, next *peer) {
	if rank == s.rank {
		return
	}
	if p := s.peers[rank].Swap(next); p != nil && p.view != nil {
		p.view.restrict(dropped)
	}
}

// unmapPeersTemporarily has the next sweep make room for this rank's own memory, which unlike a peer's
// cannot be done without. Later copies map again what fits.
func (s *Space) unmapPeersTemporarily() {
	s.mu.Lock()
	for rank := range s.peers {
		if p := s.peers[rank].Load(); p != nil && p.view != nil {
			s.replace(rank, nil)
		}
	}
	s.mu.Unlock()
	for _, v := range s.views.Load().peers {
		v.awaitLanes()
	}
}
