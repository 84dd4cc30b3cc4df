package tcp

import (
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/epoll"
)

// Guarded implements transport.Guardable. The kernel survives a fault, but TLS would lose its
// place in the stream.
func (c *conn) Guarded() transport.Conn {
	if socket, isPlain := c.Conn.(*epoll.Socket); isPlain {
		return guarded{socket}
	}
	return nil
}

type guarded struct{ *epoll.Socket }

// Write does not take a short write to mean that the socket is full. A fault may have cut it
// short, and no poll would follow. The next write tells which.
func (g guarded) Write(parts [][]byte) (n int, full bool, err error) {
	n, full, err = g.Socket.Write(parts)
	return n, full && n == 0, err
}
