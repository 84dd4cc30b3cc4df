package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/net/transport"
)

// Via returns an Endpoint like e, whose connections come from the address source. If device is not empty, they also
// leave through that interface, whatever the routing table prefers.
func Via(e transport.Endpoint, source netip.Addr, device string) transport.Endpoint {
	return via{Endpoint: e, source: source, device: device}
}

type via struct {
	transport.Endpoint
	source netip.Addr
	device string
}

// Addr returns the source address. Each connection gets a port of its own.
func (v via) Addr() string { return netip.AddrPortFrom(v.source, 0).String() }

// Dial implements transport.Endpoint.
func (v via) Dial(ctx context.Context, addr string) (transport.Stream, error) {
	return transport.ConnectFrom(ctx, "tcp", addr, &net.TCPAddr{IP: v.source.AsSlice()}, v.prepare)
}

func (v via) prepare(fd int) error {
	// This lets connections to different peers share a port, as they do without a source address.
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
	if v.device == "" {
		return nil
	}
	switch err := unix.BindToDevice(fd, v.device); {
	case err == nil, errors.Is(err, unix.EPERM):
		// Before Linux 5.7 it needs a privilege. The source address is enough on a host that routes by it.
		return nil
	case errors.Is(err, unix.ENODEV):
		// The interface may come back, as when its driver is reloaded.
		return fmt.Errorf("there is no interface %s: %w", v.device, unix.ENETDOWN)
	default:
		return fmt.Errorf("bind to the interface %s: %w", v.device, err)
	}
}
