package epoll

import "golang.org/x/sys/unix"

// A socket becomes hot once it is hotReads ahead of all the others together, and stays so until they have caught up.
// Its lead is at most maxLead, so that takes little time once its traffic has ended.
const (
	hotReads = 16
	maxLead  = 2 * hotReads
)

// A hotSocket tracks the socket that most recent reads came from. That socket is taken out of the epoll set, and Poll
// always reports it. Reading without asking epoll first saves a tenth of a round trip, half of that in the sender's
// kernel. It also saves the sender of a stream one wake-up for each packet.
type hotSocket struct {
	// lead is the reads from socket less those from others. removed is set while socket is out of the epoll set.
	socket  *Socket
	lead    int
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
	if s.reads > 0 {
		s.set.countReads(s, s.reads)
	}
	if s.wasFull && s == s.set.hot.socket {
		// Only epoll can report when there is room again.
		s.set.restoreHotSocket()
	}
	s.reads, s.wasFull = 0, false
}

// countReads counts reads that returned bytes.
func (s *Set) countReads(socket *Socket, reads int) {
	switch f := &s.hot; {
	case socket == f.socket:
		f.lead = min(f.lead+reads, maxLead)
		if f.lead >= hotReads && !f.removed && !s.armed.Load() {
			f.removed = s.remove(socket)
		}
	case f.lead > reads:
		f.lead -= reads
	default:
		s.restoreHotSocket()
		if !f.removed {
			f.socket = socket
		}
	}
}

// restoreHotSocket puts the hot socket back in the epoll set, which then reports whatever it is ready for. If the
// kernel has no room for it, it stays hot.
func (s *Set) restoreHotSocket() {
	f := &s.hot
	f.lead = 0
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
