package transport_test

import (
	"net"
	"testing"

	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/sim"
)

// tlsTransport encrypts each stream before it is opened, as the handshake does under -ll:tls.
type tlsTransport struct {
	transport.Transport
	key *auth.Key
}

func (s tlsTransport) Open(stream transport.Stream, peer int, dialed bool) (transport.Conn, error) {
	socket, isSocket := stream.(net.Conn)
	if !isSocket {
		return s.Transport.Open(stream, peer, dialed)
	}
	encrypted, err := s.key.Encrypt(socket, "test", dialed)
	if err != nil {
		_ = stream.Close()
		return nil, err
	}
	return s.Transport.Open(encrypted, peer, dialed)
}

func TestTLSConforms(t *testing.T) {
	key := auth.NewKey([]byte("secret"))
	conform(t, transport.TCP, func(n *sim.Network, b transport.Bell) (transport.Transport, error) {
		plain, err := networks[transport.TCP](n, b)
		return tlsTransport{plain, key}, err
	})
}
