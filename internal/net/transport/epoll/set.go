// Package epoll polls sockets without Go's netpoller, which would double a
// round trip, and uses the netpoller only to sleep.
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
// The sockets are in inner, and inner is the only member of outer, which the
// netpoller watches. While the set is disarmed outer ignores inner, so traffic
// that a spinning goroutine collects wakes no thread.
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
	if err = unix.SetNonblock(outer, true); err == nil {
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

// ready does not wait, so it cannot be interrupted and need not tell the
// scheduler.
func ready(fd int, events []unix.EpollEvent) int {
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(fd), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		panic(fmt.Sprintf("epoll: poll descriptor %d: %v", fd, errno))
	}
	return int(n)
}

// Poll names the peers whose sockets have changed.
func (s *Set) Poll(changed func(peer int)) {
	if s.hot.removed {
		changed(s.hot.socket.peer)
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

// Arm asks for one ring.
func (s *Set) Arm() {
	if s.restoreHotSocket(); s.hot.removed {
		s.bell.Ring()
	}
	if !s.armed.Swap(true) {
		s.listen(unix.EPOLLIN | unix.EPOLLONESHOT)
	}
}

// Disarm withdraws Arm.
func (s *Set) Disarm() {
	if s.armed.Swap(false) {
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
