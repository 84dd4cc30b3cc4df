package mem

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	fileName = "sluice-memory"
	// fileLink is how /proc shows that file.
	fileLink = "/memfd:" + fileName
)

// A Card tells the ranks of a machine where to find a rank's file. They open it
// through /proc, which needs nothing from its owner, not even that it runs.
type Card struct {
	PID, FD int
	// Proof is random, and is also at the start of the file. The same PID and
	// FD may be something else in another container.
	Proof [proofBytes]byte
}

// A peer has no view if its memory cannot be mapped.
type peer struct{ view *view }

// Card returns this rank's card.
func (s *Space) Card() Card { return s.card }

// Join places the Space in its job. reach gives the card of a rank whose memory
// may be mapped, and unmappable hears, once, of each for which that fails.
func (s *Space) Join(rank int, incarnations []uint32, reach func(rank int) (Card, bool), unmappable func(rank int, err error)) {
	s.rank, s.incarnations, s.reach, s.unmappable = rank, incarnations, reach, unmappable
	s.peers = make([]atomic.Pointer[peer], len(incarnations))
	s.peers[rank].Store(&peer{view: s.own})
}

// CanMap reports whether Pin works on a rank's host memory. The first call for a
// rank finds out by trying. It may be called after Close.
func (s *Space) CanMap(rank int) bool { return s.view(rank) != nil }

func (s *Space) view(rank int) *view {
	if p := s.peers[rank].Load(); p != nil {
		return p.view
	}
	return s.open(rank)
}

func (s *Space) open(rank int) *view {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.peers[rank].Load() == nil {
		p := &peer{}
		if card, near := s.reach(rank); near && !s.closed {
			var err error
			if p.view, err = openView(card, s.lanes); err != nil {
				s.unmappable(rank, err)
			}
		}
		s.peers[rank].Store(p)
	}
	return s.peers[rank].Load().view
}

var errOtherFile = errors.New("it is another process's file")

func openView(card Card, l *lanes) (*view, error) {
	path := fmt.Sprintf("/proc/%d/fd/%d", card.PID, card.FD)
	// Merely opening a device or a pipe can have effects, so look first.
	name := make([]byte, len(fileLink))
	if _, err := unix.Readlink(path, name); err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	if string(name) != fileLink {
		return nil, fmt.Errorf("open %s: %w", path, errOtherFile)
	}
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	v, err := newView(fd, l)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	if !bytes.HasPrefix(v.table, card.Proof[:]) {
		v.close()
		return nil, fmt.Errorf("open %s: %w", path, errOtherFile)
	}
	return v, nil
}
