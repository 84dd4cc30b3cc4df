// Package epoll polls sockets without Go's netpoller, which would double the time of a round trip. It uses the
// netpoller only to sleep. set.go has the polling, socket.go the reads and writes, and hot.go a shortcut for the
// busiest socket.
package epoll

import (
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/net/transport"
)

// A Set reports the readiness of sockets, as [transport.Transport] describes.
//
// It nests two epoll sets: inner holds the sockets, and outer holds only inner. The netpoller watches outer. While the
// Set is disarmed, outer ignores inner, so traffic that a spinning goroutine handles wakes no thread.
type Set struct {
	inner, outer int
	outerFile    *os.File
	events       [128]unix.EpollEvent

	bell transport.Bell
	hot  hotSocket

	// members counts the sockets in inner. With none, a poll needs no system call.
	members     atomic.Int32
	armed, rang atomic.Bool
	// watched is closed when the goroutine that rings the bell has ended.
	watched chan struct{}
}

// New returns an empty Set that rings bell.
func New(bell transport.Bell) (*Set, error) {
	inner, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an epoll set: %w", err)
	}
	outer, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		_ = unix.Close(inner)
		return nil, fmt.Errorf("create an epoll set: %w", err)
	}
	err = unix.SetNonblock(outer, true)
	if err == nil {
		err = unix.EpollCtl(outer, unix.EPOLL_CTL_ADD, inner, &unix.EpollEvent{})
	}
	if err != nil {
		_, _ = unix.Close(inner), unix.Close(outer)
		return nil, fmt.Errorf("nest epoll sets: %w", err)
	}
	s := &Set{inner: inner, outer: outer, bell: bell, outerFile: os.NewFile(uintptr(outer), "epoll"), watched: make(chan struct{})}
	go s.watch()
	return s, nil
}

func (s *Set) watch() {
	defer close(s.watched)
	raw, err := s.outerFile.SyscallConn()
	if err != nil {
		return
	}
	events := make([]unix.EpollEvent, 1)
	// The callback never asks to stop, so Read lasts until the file is closed.
	_ = raw.Read(func(uintptr) bool {
		if ready(s.outer, events) > 0 {
			s.armed.Store(false)
			s.rang.Store(true)
			s.bell.Ring()
		}
		return false
	})
}

// ready returns the number of events. It does not block, so it cannot be interrupted and can bypass Go's scheduler.
func ready(fd int, events []unix.EpollEvent) int {
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(fd), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		panic(fmt.Sprintf("epoll: poll descriptor %d: %v", fd, errno))
	}
	return int(n)
}

// Poll calls changed with the ids of the sockets that may have changed.
func (s *Set) Poll(changed func(id int)) {
	// If a socket were reported during each read of another thread, the two threads would keep each other awake.
	if s.hot.removed && !s.hot.socket.unlocked {
		changed(s.hot.socket.id)
	}
	for s.members.Load() > 0 {
		n := ready(s.inner, s.events[:])
		for i := range n {
			changed(int(s.events[i].Fd))
		}
		if n < len(s.events) {
			return
		}
	}
}

// Arm makes the next event ring the bell, once.
func (s *Set) Arm() {
	s.restoreHotSocket()
	if s.hot.removed {
		s.bell.Ring()
	}
	if wasArmed := s.armed.Swap(true); !wasArmed {
		s.listen(unix.EPOLLIN | unix.EPOLLONESHOT)
	}
}

// Disarm cancels Arm.
func (s *Set) Disarm() {
	if wasArmed := s.armed.Swap(false); wasArmed {
		s.listen(0)
	}
}

// Rang reports whether the set has rung since the last call.
func (s *Set) Rang() bool { return s.rang.Load() && s.rang.Swap(false) }

func (s *Set) listen(events uint32) {
	if err := unix.EpollCtl(s.outer, unix.EPOLL_CTL_MOD, s.inner, &unix.EpollEvent{Events: events}); err != nil {
		panic(fmt.Sprintf("epoll: set events %#x: %v", events, err))
	}
}

// Close ends the set's goroutine. Its sockets must be closed already.
func (s *Set) Close() {
	_ = s.outerFile.Close()
	<-s.watched
	_ = unix.Close(s.inner)
}

// Descriptor returns the epoll descriptor, so that a library can add its own descriptors. Never poll such a Set.
func (s *Set) Descriptor() int { return s.inner }

// An Endpoint combines listening sockets with the Set that polls their connections.
type Endpoint struct {
	*transport.Sockets
	*Set
}

// NewEndpoint takes ownership of sockets, even on failure.
func NewEndpoint(sockets *transport.Sockets, bell transport.Bell) (Endpoint, error) {
	set, err := New(bell)
	if err != nil {
		_ = sockets.Close()
		return Endpoint{}, err
	}
	return Endpoint{Sockets: sockets, Set: set}, nil
}

// Close closes the Set and the listening sockets.
func (e Endpoint) Close() error {
	e.Set.Close()
	return e.Sockets.Close()
}
