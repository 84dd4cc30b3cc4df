package rendezvous

import (
	"fmt"
	"net"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/net/auth"
)

// A tcpState holds the kernel's counters for a start-up connection that has gone silent.
type tcpState struct {
	unacknowledgedBytes int
	// info is nil unless the connection is an open TCP connection.
	info *unix.TCPInfo
}

func tcpStateOf(conn net.Conn) (state tcpState) {
	if encrypted, ok := conn.(*auth.Stream); ok {
		conn = encrypted.Socket()
	}
	socket, ok := conn.(*net.TCPConn)
	if !ok {
		return state
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return state
	}
	_ = raw.Control(func(fd uintptr) { // It fails once the connection is closed.
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			state.info = info
			state.unacknowledgedBytes, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
		}
	})
	return state
}

// String returns text to append to a sentence about the connection, or "" if there are no counters.
func (s tcpState) String() string {
	if s.info == nil {
		return ""
	}
	text := fmt.Sprintf("; kernel: %d B unacknowledged, %d retransmissions, %d B received, path MTU %d; ",
		s.unacknowledgedBytes, s.info.Total_retrans, s.info.Bytes_received, s.info.Pmtu)
	if s.unacknowledgedBytes > 0 && s.info.Total_retrans > 0 {
		return text + "the connection opened but its data does not get through, so check that the hosts and every switch between them allow that MTU"
	}
	return text + "either the far process is not running, or its larger packets are dropped, as by a switch with a smaller MTU"
}
