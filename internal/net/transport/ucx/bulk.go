//go:build cgo

package ucx

import (
	"errors"
	"io"
	"net"
	"slices"

	"github.com/sluice/sluice/internal/net/transport"
)

// The conn of a bulk lane has a ring and credit of its own, so its reader can pause without holding up the main lane. But
// it sends through the main conn's endpoint, and ends with that. A second endpoint would cost the NIC another queue pair.

var errNoMainConn = errors.New("the two ranks have no UCX endpoint")

// joinMain is the handshake of a bulk lane's conn. Each end sends one setup message, with its token or a refusal.
func (c *conn) joinMain(s io.Writer, setup *setupReader) error {
	if found := c.borrowEndpoint(); !found {
		return refuse(s, setup, errNoMainConn)
	}
	if err := writeSetup(s, setupProceed, c.token[:]); err != nil {
		return err
	}
	body, err := setup.next()
	if err != nil {
		return err
	}
	if len(body) != len(c.peerToken) {
		return errors.New("the peer sent no token")
	}
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.peerToken = token(body)
	return nil
}

// borrowEndpoint reports false if the peer has no main conn that works.
func (c *conn) borrowEndpoint() bool {
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for ep, main := range n.byEndpoint {
		if transport.PeerOf(main.id) == transport.PeerOf(c.id) && main.state != closed && main.err == nil {
			c.main, c.endpoint, c.devices = main, ep, main.devices
			main.bulk = append(main.bulk, c)
			return true
		}
	}
	return false
}

func (c *conn) returnEndpoint() {
	c.main.bulk = slices.DeleteFunc(c.main.bulk, func(other *conn) bool { return other == c })
}

// endBulkConns is for a main conn that is closing, and is about to flush the endpoint. A bulk conn never does that itself,
// since UCX 1.13 can abort if two flushes overlap.
func (c *conn) endBulkConns() {
	for _, other := range c.bulk {
		if other.state == open && other.err == nil {
			other.send(&other.out.last, 0, true)
		}
		other.fail(net.ErrClosed)
	}
}
