package launch

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// An exitOrder records the order in which ranks end. When one rank's death
// makes the others exit, a busy supervisor finds them all dead at once, and wait
// gives them in the order of their birth. An epoll set of their pidfds queues
// them in the order of their death, whether or not anyone is looking.
type exitOrder struct {
	epoll int
	place map[int]int // By rank. Ranks that could not be watched are missing, and tie.
}

func newExitOrder() (*exitOrder, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	return &exitOrder{epoll: epoll, place: map[int]int{}}, nil
}

// watch takes over pidfd, which is -1 on a kernel that has none.
func (o *exitOrder) watch(rank, pidfd int) {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(pidfd), Pad: int32(rank)}
	if pidfd >= 0 && unix.EpollCtl(o.epoll, unix.EPOLL_CTL_ADD, pidfd, &event) != nil {
		_ = unix.Close(pidfd)
	}
}

// update gives a place to every rank that has ended.
func (o *exitOrder) update() {
	var events [64]unix.EpollEvent
	for {
		n, err := unix.EpollWait(o.epoll, events[:], 0)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			return
		}
		for _, event := range events[:n] {
			o.place[int(event.Pad)] = len(o.place)
			_ = unix.Close(int(event.Fd))
		}
	}
}
