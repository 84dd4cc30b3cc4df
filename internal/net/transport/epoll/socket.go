package epoll

import (
	"fmt"
	"io"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/net/transport"
)

// maxParts is the most that one system call takes (IOV_MAX).
const maxParts = 1024

// A Socket is a non-blocking member of a Set, and a [transport.Conn].
type Socket struct {
	set     *Set
	fd, id  int
	vectors []unix.Iovec
	// reads and wasFull are what updateHotSocket has yet to pass on.
	reads                       int
	mayBeHot, unlocked, wasFull bool

	// closing keeps Control from using a descriptor that has been closed and reused.
	closing sync.Mutex
	closed  bool
}

// Adopt moves a socket from Go's netpoller to the set, and closes s. It is safe for concurrent use.
func (set *Set) Adopt(s transport.Stream, id int) (*Socket, error) {
	defer func() { _ = s.Close() }()
	conn, ok := s.(syscall.Conn)
	if !ok {
		return nil, fmt.Errorf("a %T is not a socket", s)
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	fd := -1
	if closed := raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil {
		return nil, closed
	}
	if err != nil {
		return nil, fmt.Errorf("duplicate a socket: %w", err)
	}
	proc.CloseOnFork(fd)
	socket := &Socket{set: set, fd: fd, id: id}
	if err := set.add(socket); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("poll a socket: %w", err)
	}
	return socket, nil
}

// Control calls f with the descriptor, unless the socket is closed. It is safe for concurrent use.
func (s *Socket) Control(f func(fd int)) {
	s.closing.Lock()
	defer s.closing.Unlock()
	if !s.closed {
		f(s.fd)
	}
}

// Read implements transport.Conn.
func (s *Socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
	switch {
	case errno == unix.EAGAIN:
		return 0, nil
	case errno != 0:
		return 0, fmt.Errorf("read: %w", errno)
	case n == 0:
		return 0, io.EOF
	}
	s.reads++
	s.updateHotSocket()
	return int(n), nil
}

// Write implements transport.Conn.
func (s *Socket) Write(parts [][]byte) (n int, full bool, err error) {
	for len(parts) > 0 && !full && err == nil {
		batch := min(len(parts), maxParts)
		var sent int
		sent, full, err = s.send(parts[:batch])
		n, parts = n+sent, parts[batch:]
	}
	if full {
		s.wasFull = true
		s.updateHotSocket()
	}
	return n, full, err
}

func (s *Socket) send(parts [][]byte) (n int, full bool, err error) {
	s.vectors = s.vectors[:0]
	total := 0
	for _, part := range parts {
		if len(part) > 0 {
			s.vectors = append(s.vectors, unix.Iovec{Base: &part[0], Len: uint64(len(part))})
			total += len(part)
		}
	}
	if total == 0 {
		return 0, false, nil
	}
	var (
		sent  uintptr
		errno syscall.Errno
	)
	if len(s.vectors) == 1 {
		sent, _, errno = syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd),
			uintptr(unsafe.Pointer(s.vectors[0].Base)), uintptr(total), unix.MSG_NOSIGNAL, 0, 0)
	} else {
		message := unix.Msghdr{Iov: &s.vectors[0], Iovlen: uint64(len(s.vectors))}
		sent, _, errno = syscall.RawSyscall6(unix.SYS_SENDMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL, 0, 0, 0)
	}
	// Stale addresses could outlive their mappings.
	clear(s.vectors)
	switch {
	case errno == unix.EAGAIN:
		return 0, true, nil
	case errno != 0:
		return 0, false, fmt.Errorf("write: %w", errno)
	}
	return int(sent), int(sent) < total, nil
}

// Close implements transport.Conn.
func (s *Socket) Close() error {
	s.closing.Lock()
	defer s.closing.Unlock()
	s.closed = true
	// Closing alone may not remove the socket from the set, because a child process shares it between fork and exec.
	s.set.remove(s)
	if s.mayBeHot && s.set.hot.socket == s {
		s.set.hot = hotSocket{}
	}
	return unix.Close(s.fd)
}
