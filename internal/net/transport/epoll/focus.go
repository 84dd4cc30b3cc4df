package epoll

import "golang.org/x/sys/unix"

// focusReads is how many reads in a row, from one socket, make a conversation.
const focusReads = 16

// A focus is the socket that the set's owner is in conversation with. That one leaves the
// set, and Poll always names it: to try a read saves a tenth of a round trip over asking
// first, half of that in the sender's kernel. A stream's sender is spared a wake-up a packet.
type focus struct {
	// last has had a number of reads in a row, and is out of the set if held.
	last  *Socket
	reads int
	held  bool
}

// Converse lets the socket be the set's focus. Its reads and writes must then be serialised
// with the set's Poll and Arm.
func (s *Socket) Converse() { s.converses = true }

// heard accounts for a read that found bytes.
func (s *Set) heard(socket *Socket) {
	f := &s.focus
	if socket != f.last {
		if s.blur(); !f.held {
			f.last = socket
		}
		return
	}
	if f.reads++; f.reads == focusReads && !f.held && !s.armed.Load() {
		f.held = s.remove(socket)
	}
}

// blur puts the focus back in the set, which reports whatever it is ready for. If the
// kernel has no room for it, it stays the focus.
func (s *Set) blur() {
	f := &s.focus
	if f.reads = 0; f.held {
		f.held = s.add(f.last) != nil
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
