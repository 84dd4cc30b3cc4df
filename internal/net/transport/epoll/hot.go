package epoll

import "golang.org/x/sys/unix"

// hotReads is how many consecutive reads from one socket make it the hot socket.
const hotReads = 16

// A hotSocket tracks the socket that all recent reads came from. That socket is taken out of the epoll set, and Poll
// always reports it. Reading without asking epoll first saves a tenth of a round trip, half of that in the sender's
// kernel. It also saves the sender of a stream one wake-up for each packet.
type hotSocket struct {
	// reads counts the consecutive reads from socket. removed is set while socket is out of the epoll set.
	socket  *Socket
	reads   int
	removed bool
}

// AllowDirectPolling lets the socket become hot. Its Read and Write must then not overlap the set's Poll or Arm,
// except after Unlock.
func (s *Socket) AllowDirectPolling() { s.mayBeHot = true }

// Unlock implements transport.Unlockable.
func (s *Socket) Unlock() { s.unlocked = true }

// Relock implements transport.Unlockable.
func (s *Socket) Relock() {
	s.unlocked = false
	s.updateHotSocket()
}

// updateHotSocket passes on to the set what the socket's latest reads and writes have shown.
func (s *Socket) updateHotSocket() {
	if s.unlocked || !s.mayBeHot {
		return
	}
	if s.gotBytes {
		s.set.countRead(s)
	}
	if s.wasFull {
		// Only epoll can report when there is room again.
		s.set.restoreHotSocket()
	}
	s.gotBytes, s.wasFull = false, false
}

// countRead counts a read that returned bytes.
func (s *Set) countRead(socket *Socket) {
	f := &s.hot
	if socket != f.socket {
		s.restoreHotSocket()
		if !f.removed {
			f.socket = socket
		}
		return
	}
	f.reads++
	if f.reads == hotReads && !f.removed && !s.armed.Load() {
		f.removed = s.remove(socket)
	}
}

// restoreHotSocket puts the hot socket back in the epoll set, which then reports whatever it is ready for. If the
// kernel has no room for it, it stays hot.
func (s *Set) restoreHotSocket() {
	f := &s.hot
	f.reads = 0
	if f.removed {
		f.removed = s.add(f.socket) != nil
	}
}

func (s *Set) add(socket *Socket) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET, Fd: int32(socket.id)}
	s.members.Add(1)
	err := unix.EpollCtl(s.inner, unix.EPOLL_CTL_ADD, socket.fd, &event)
	if err != nil {
		s.members.Add(-1)
	}
	return err
}

func (s *Set) remove(socket *Socket) bool {
	removed := unix.EpollCtl(s.inner, unix.EPOLL_CTL_DEL, socket.fd, nil) == nil
	if removed {
		s.members.Add(-1)
	}
	return removed
}
