package epoll

import "github.com/sluice/sluice/internal/net/transport"

// An Endpoint is listening sockets, and the Set for the connections that they lead to.
type Endpoint struct {
	*transport.Sockets
	*Set
}

// NewEndpoint takes over sockets, even on failure.
func NewEndpoint(sockets *transport.Sockets, bell transport.Bell) (Endpoint, error) {
	set, err := New(bell)
	if err != nil {
		_ = sockets.Close()
		return Endpoint{}, err
	}
	return Endpoint{Sockets: sockets, Set: set}, nil
}

// Close closes both.
func (e Endpoint) Close() error {
	e.Set.Close()
	return e.Sockets.Close()
}
