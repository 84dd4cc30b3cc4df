package epoll

import "golang.org/x/sys/unix"

// hotReads is how many reads in a row, from one socket, make a conversation.
const hotReads = 16

// A hotSocket is the socket that the set's owner is in conversation with. That one leaves the
// set, and Poll always names it: to try a read saves a tenth of a round trip over asking
// first, half of that in the sender's kernel. A stream's sender is spared a wake-up a packet.
type hotSocket struct {
	// socket has had a number of reads in a row, and is out of the set if held.
	socket  *Socket
	reads   int
	removed bool
}

// AllowDirectPolling lets the socket be the set's focus. Its reads and writes must then be serialised
// with the set's Poll and Arm.
func (s *Socket) AllowDirectPolling() { s.mayBeHot = true }

// countRead accounts for a read that found bytes.
func (s *Set) countRead(socket *Socket) {
	f := &s.hot
	if socket != f.socket {
		if s.restoreHotSocket(); !f.removed {
			f.socket = socket
		}
		return
	}
	if f.reads++; f.reads == hotReads && !f.removed && !s.armed.Load() {
		f.removed = s.remove(socket)
	}
}

// restoreHotSocket puts the focus back in the set, which reports whatever it is ready for. If the
// kernel has no room for it, it stays the focus.
func (s *Set) restoreHotSocket() {
	f := &s.hot
	if f.reads = 0; f.removed {
		f.removed = s.add(f.socket) != nil
	}
}

func (s *Set) add(socket *Socket) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET, Fd: int32(socket.peer)}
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
