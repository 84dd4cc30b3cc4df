package proc

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Peer returns the process, and its user, at the other end of a Unix socket.
func Peer(conn syscall.Conn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	if closed := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); closed != nil {
		return nil, closed
	}
	return peer, err
}
