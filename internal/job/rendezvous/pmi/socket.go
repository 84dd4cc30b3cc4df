package pmi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// pollMilliseconds is how long a wait for the launcher may take to notice that its context has ended.
const pollMilliseconds = 50

// Identify returns the inode of the launcher's socket, or an error if the value of PMI_FD is not such a socket.
// The variable can outlive the descriptor, whose number may then belong to any file of the application. Every
// launcher passes one end of a socket pair that it created itself, so Identify checks for that.
func Identify(descriptor string) (inode uint64, err error) {
	var (
		stat unix.Stat_t
		peer unix.Sockaddr
	)
	fd, err := strconv.Atoi(descriptor)
	if err == nil {
		peer, err = unix.Getpeername(fd)
	}
	if err == nil {
		err = unix.Fstat(fd, &stat)
	}
	if err != nil {
		return 0, fmt.Errorf("PMI_FD=%s is not a socket (%w)", descriptor, err)
	}
	address, isUnix := peer.(*unix.SockaddrUnix)
	creator, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	// An address that is empty reads as "@".
	if !isUnix || len(address.Name) > 1 || err != nil || int(creator.Pid) == os.Getpid() {
		return 0, fmt.Errorf("PMI_FD=%s is not a socket of the launcher's", descriptor)
	}
	return stat.Ino, nil
}

// A socket is a duplicate of PMI_FD. It shares its status flags with the original, which MPI and wrapper
// scripts expect to be blocking. So it leaves the flags alone, and passes MSG_DONTWAIT to each call instead.
type socket struct {
	fd int
	// ctx ends the waits of the request in progress.
	ctx context.Context
}

func (s *socket) Read(b []byte) (n int, err error) {
	err = s.whenReady(unix.POLLIN, func() (err error) {
		n, _, err = unix.Recvfrom(s.fd, b, unix.MSG_DONTWAIT)
		return err
	})
	if err == nil && n == 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

func (s *socket) writeLine(line string) (err error) {
	for rest := []byte(line + "\n"); len(rest) > 0 && err == nil; {
		err = s.whenReady(unix.POLLOUT, func() error {
			n, err := unix.SendmsgN(s.fd, rest, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
			rest = rest[n:]
			return err
		})
	}
	return err
}

// whenReady repeats a call until it returns something other than EAGAIN, or the context ends.
func (s *socket) whenReady(events int16, call func() error) error {
	for s.ctx.Err() == nil {
		if err := call(); !errors.Is(err, unix.EAGAIN) {
			return err
		}
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: events}}, pollMilliseconds) // The next call reports any error.
	}
	return s.ctx.Err()
}

// stopReading makes every later read of the connection return EOF, on any of its descriptors.
func (s *socket) stopReading() { _ = unix.Shutdown(s.fd, unix.SHUT_RD) }

func (s *socket) close() error { return unix.Close(s.fd) }
