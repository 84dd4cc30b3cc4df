package transport

import (
	"errors"
	"math"
	"net"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// optionLongestRetransmission is TCP_RTO_MAX_MS, which came with Linux 6.15.
	optionLongestRetransmission = 44
	longestRetransmissionMillis = 1000
	// giveUpMillis is twelve days. The kernel's sums overflow near twice that.
	giveUpMillis = math.MaxInt32 / 2
	// keepAliveSeconds is well below the time after which firewalls and NATs forget an idle connection.
	keepAliveSeconds = 15
)

// setTCPOptions makes a TCP socket outlast any partition that the watchdog would, and notice
// soon that it has healed. By default the kernel gives up after a quarter of an hour, and
// doubles its pause between tries up to two minutes.
//
// It also turns on keep-alive, whose only job is to be seen by firewalls. With a user timeout
// set, unanswered keep-alives do not end the connection. Accepted sockets inherit all of this.
func setTCPOptions(network, _ string, socket syscall.RawConn) error {
	if !strings.HasPrefix(network, "tcp") {
		return nil
	}
	return socket.Control(func(fd uintptr) {
		// Without this, the other options would make the kernel give up sooner.
		if err := unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, giveUpMillis); err != nil {
			return
		}
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, optionLongestRetransmission, longestRetransmissionMillis)
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, keepAliveSeconds)
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, keepAliveSeconds)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	})
}

// Unreachable reports whether a try to connect has failed without word from the far
// host, so that a later one may succeed.
func Unreachable(err error) bool {
	var timeout net.Error
	if errors.As(err, &timeout) && timeout.Timeout() {
		return true
	}
	for _, errno := range []syscall.Errno{
		syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.ENETDOWN, syscall.EHOSTDOWN, syscall.EADDRNOTAVAIL,
	} {
		if errors.Is(err, errno) {
			return true
		}
	}
	return false
}
