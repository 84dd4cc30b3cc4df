package tcp

import (
	"fmt"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/epoll"
)

// A conn remembers its addresses, since a report may come after it has failed.
type conn struct {
	transport.Conn
	socket        *epoll.Socket
	local, remote net.Addr
	device        string
}

// A connection is unanswered once the kernel has repeated a packet or a window probe minRepeats times, and has had no
// acknowledgement for minSilence. One repeat is normal on a busy network.
const (
	minRepeats = 2
	minSilence = 800 * time.Millisecond
)

// Ends implements transport.Routed.
func (c *conn) Ends() (device, local, remote string) {
	return c.device, c.local.String(), c.remote.String()
}

// Delivery implements transport.Routed.
func (c *conn) Delivery() (d transport.Delivery) {
	c.socket.Control(func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		switch {
		case err != nil || info.Unacked == 0 && info.Notsent_bytes == 0:
		// The kernel counts a packet for which there is no route in Probes.
		case max(info.Retransmits, info.Probes) >= minRepeats && time.Duration(info.Last_ack_recv)*time.Millisecond >= minSilence:
			d = transport.Unanswered
		default:
			d = transport.UnderWay
		}
	})
	return d
}

// Discard implements transport.Routed.
func (c *conn) Discard() {
	c.socket.Control(func(fd int) { _ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) })
}

// Unlock and Relock implement transport.Unlockable. TLS keeps all its state in the conn, so only the socket needs them.
func (c *conn) Unlock() { c.socket.Unlock() }
func (c *conn) Relock() { c.socket.Relock() }

// states has the names of the kernel's TCP states, by number.
var states = [...]string{
	"unknown", "established", "syn-sent", "syn-received", "fin-wait-1", "fin-wait-2", "time-wait", "closed", "close-wait", "last-ack", "listen", "closing",
}

// Inspect implements transport.Inspector.
func (c *conn) Inspect() string {
	text := fmt.Sprintf("tcp %v on %s to %v", c.local, c.device, c.remote)
	c.socket.Control(func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err != nil || int(info.State) >= len(states) {
			return
		}
		// If the kernel refuses, a count stays 0.
		unread, _ := unix.IoctlGetInt(fd, unix.SIOCINQ)
		unacknowledged, _ := unix.IoctlGetInt(fd, unix.SIOCOUTQ)
		text += fmt.Sprintf("; kernel: %s, %d B unacknowledged, %d B unread, %d retransmissions, %d window probes, last ack %.1fs ago",
			states[info.State], unacknowledged, unread, info.Total_retrans, info.Probes, (time.Duration(info.Last_ack_recv) * time.Millisecond).Seconds())
	})
	return text
}

// deviceOf names the interface that has an address.
func deviceOf(addr net.Addr) string {
	own, isTCP := addr.(*net.TCPAddr)
	if isTCP && own.IP.IsLoopback() {
		return "lo" // Listing the interfaces takes longer than connecting.
	}
	devices, _ := net.Interfaces()
	for _, device := range devices {
		addrs, _ := device.Addrs()
		for _, a := range addrs {
			if subnet, ok := a.(*net.IPNet); ok && isTCP && subnet.IP.Equal(own.IP) {
				return device.Name
			}
		}
	}
	return "an unknown device"
}

// Guarded implements transport.Guardable. A plain socket survives a fault, but TLS would lose its place in the stream.
func (c *conn) Guarded() transport.Conn {
	if socket, isPlain := c.Conn.(*epoll.Socket); isPlain {
		return guarded{socket}
	}
	return nil
}

type guarded struct{ *epoll.Socket }

// Write does not treat a short write as a full socket. A fault may have cut it short, and then no event would follow.
// The next write shows which it was.
func (g guarded) Write(parts [][]byte) (n int, full bool, err error) {
	n, full, err = g.Socket.Write(parts)
	return n, full && n == 0, err
}
