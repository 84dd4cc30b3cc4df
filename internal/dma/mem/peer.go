package mem

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/proc"
)

const (
	fileName = "sluice-memory"
	// fileLink is how /proc shows that file.
	fileLink = "/memfd:" + fileName
)

// A peer is the result of opening a rank's file. view is nil if that failed.
type peer struct {
	view *fileView
	// retry is set if a later attempt may succeed, as when address space or descriptors ran short.
	retry bool
}

// A viewList is replaced, never changed, so that it can be read without a lock.
type viewList struct {
	// peers holds the views of other ranks that have not been closed.
	peers []*fileView
	// earlier counts the moves of the views that have been closed.
	earlier moveCounts
}

// Address returns where other ranks find this rank's file.
func (s *Space) Address() memfd.Address { return s.address }

// Join gives the Space the ranks of its job. addressOf returns a rank's Address, and whether this rank may map it.
// onMapFailure is called when mapping a rank's memory fails.
func (s *Space) Join(rank int, incarnations []uint32, addressOf func(rank int) (memfd.Address, bool), onMapFailure func(rank int, err error)) {
	s.rank, s.incarnations, s.addressOf, s.onMapFailure = rank, incarnations, addressOf, onMapFailure
	s.peers = make([]atomic.Pointer[peer], len(incarnations))
	s.peers[rank].Store(&peer{view: s.own})
	s.sweeper.running.Go(s.sweepUntilStopped)
}

// CanMap reports whether Pin is worth trying on a rank's host memory. The first call for a
// rank finds out by mapping its table. It may be called after Close.
func (s *Space) CanMap(rank int) bool { return s.view(rank) != nil }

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
	address, near := s.addressOf(rank)
	if !near || s.restriction == dropped {
		return nil
	}
	v, err := s.openView(address)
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

func (s *Space) openView(address memfd.Address) (_ *fileView, err error) {
	path := fmt.Sprintf("/proc/%d/fd/%d", address.PID, address.FD)
	// Merely opening a device or a pipe can have effects, so check the link's target first.
	name := make([]byte, len(fileLink))
	if _, err := unix.Readlink(path, name); err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	if string(name) != fileLink {
		return nil, fmt.Errorf("open %s: %w", path, errOtherFile)
	}
	v := &fileView{wakeSweeper: s.sweeper.wake}
	v.fd, err = unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	proc.CloseOnFork(v.fd)
	defer func() {
		if err == nil {
			return
		}
		if v.header != nil {
			memfd.Unmap(v.header)
		}
		_ = unix.Close(v.fd)
	}()
	v.header, err = s.mapPeer(v.fd, 0, tableBytes)
	if err != nil {
		return nil, err
	}
	v.table = tableAt(v.header)
	if v.table.proof != address.Proof {
		return nil, fmt.Errorf("open %s: %w", path, errOtherFile)
	}
	v.page, err = takeHoldPage(v.fd, v.table)
	if err != nil {
		return nil, err
	}
	v.holds = holdsAt(v.page)
	return v, nil
}

var errStillNoRoom = fmt.Errorf("map shared memory: %w", unix.ENOMEM)

// mapPeer maps part of a peer's file. After a mapping has failed for lack of room, it refuses any that is as large, so
// that not every copy pays for an attempt.
func (s *Space) mapPeer(fd int, offset, bytes int64) (memory []byte, err error) {
	if refused := s.refusedBytes.Load(); refused > 0 && bytes >= refused {
		return nil, errStillNoRoom
	}
	err = s.system.CheckAddressRoom(bytes)
	if err == nil {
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

// forgetRefusals lets the next copy try again to map what failed for lack of room.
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

// Drop releases the memory of a lost rank, which this rank's mappings would otherwise keep alive. It does not wait: the
// memory is unmapped once no copy holds it.
func (s *Space) Drop(rank int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replace(rank, &peer{})
	s.sweeper.wake()
}

// replace stores next as another rank's peer, and drops any view that the old one had. The caller must hold s.mu.
func (s *Space) replace(rank int, next *peer) {
	if rank == s.rank {
		return
	}
	if p := s.peers[rank].Swap(next); p != nil && p.view != nil {
		p.view.restrict(dropped)
	}
}

// unmapPeersTemporarily drops the views of all peers, so that the next sweep makes room for this rank's own memory.
// Copies can do without a peer's mapping, and later ones map again what fits.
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
