// Package tcp carries bytes over TCP. tcp.go listens and opens connections, conn.go asks the kernel about them, and
// via.go dials through a chosen interface.
package tcp

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/epoll"
)

// unsentBytes is how much the kernel may queue beyond what the network can take now. More would only drop out of the
// cache and delay acknowledgements. Unlike a cap on the send buffer, this does not limit the bytes in flight.
const unsentBytes = 128 << 10

// A Transport implements [transport.Transport].
type Transport struct{ epoll.Endpoint }

// Listen returns an Endpoint on a free port of each of the hosts, which are addresses joined with commas. If ports has
// a range, it takes the lowest port that is free on them all.
func Listen(hosts string, ports transport.Ports) (*transport.Sockets, error) {
	for port := range ports.Candidates {
		var addrs []string
		for host := range strings.SplitSeq(hosts, ",") {
			addrs = append(addrs, net.JoinHostPort(host, strconv.Itoa(port)))
		}
		sockets, err := transport.Listen("tcp", addrs...)
		switch {
		case !ports.Confined():
			return sockets, err
		case errors.Is(err, unix.EACCES):
			return nil, fmt.Errorf("%w; give -ll:ports a range that this user may listen on, which usually starts at 1024 or above", err)
		case !errors.Is(err, unix.EADDRINUSE):
			return sockets, err
		}
	}
	return nil, fmt.Errorf("no port of -ll:ports %v is free on %s; widen the range, since each rank of a host needs two "+
		"(more with UCX), and rank 0 up to four more to start the job", ports, hosts)
}

// New returns a Transport that listens as Listen does.
func New(hosts string, ports transport.Ports, bell transport.Bell) (*Transport, error) {
	sockets, err := Listen(hosts, ports)
	if err != nil {
		return nil, err
	}
	endpoint, err := epoll.NewEndpoint(sockets, bell)
	if err != nil {
		return nil, err
	}
	return &Transport{endpoint}, nil
}

// Network implements transport.Transport.
func (*Transport) Network() transport.Network { return transport.TCP }

// Open implements transport.Transport.
func (t *Transport) Open(s transport.Stream, id int, _ bool) (transport.Conn, error) {
	c := &conn{}
	encrypted, isTLS := s.(*auth.Stream)
	if isTLS {
		s = encrypted.Socket()
	}
	if stream, ok := s.(net.Conn); ok {
		c.local, c.remote = stream.LocalAddr(), stream.RemoteAddr()
		c.device = deviceOf(c.local)
	}
	socket, err := t.Adopt(s, id)
	if err != nil {
		return nil, err
	}
	socket.AllowDirectPolling()
	// Only speed depends on these options.
	socket.Control(func(fd int) {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
		// Loopback has no congestion. If the system's default is BBR, its pacing timers cost the sender a fifth of its
		// speed. Reno has no such timers, and any user may select it.
		if remote, ok := c.remote.(*net.TCPAddr); ok && remote.IP.IsLoopback() {
			_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
		}
	})
	c.Conn, c.socket = socket, socket
	if isTLS {
		c.Conn = encrypted.Resume(socket)
	}
	return c, nil
}
