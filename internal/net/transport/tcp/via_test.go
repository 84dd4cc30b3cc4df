package tcp

import (
	"net"
	"net/netip"
	"testing"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestViaSetsTheSourceAndTheDevice(t *testing.T) {
	listener, err := Listen("127.0.0.1", transport.Ports{})
	testenv.Check(t, err)
	defer func() { testenv.Check(t, listener.Close()) }()
	source := netip.MustParseAddr("127.0.0.2")
	for _, device := range []string{"", "lo"} {
		s, err := Via(listener, source, device).Dial(t.Context(), listener.Addr())
		testenv.Check(t, err)
		// Package auth encrypts only streams of this type.
		if got := s.(*net.TCPConn).LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap(); got != source {
			t.Errorf("the connection through %q comes from %v", device, got)
		}
		testenv.Check(t, s.Close())
	}
	// An address that the host has lost may come back, so the dial is worth repeating.
	if _, err := Via(listener, netip.MustParseAddr("192.0.2.1"), "").Dial(t.Context(), listener.Addr()); !transport.Unreachable(err) {
		t.Errorf("a dial from an address that the host lacks gave %v", err)
	}
}
