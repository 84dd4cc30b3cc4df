package transport_test

import (
	"testing"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/net/transport/tcp"
	"github.com/sluice/sluice/internal/net/transport/ucx"
	"github.com/sluice/sluice/internal/testing/ucxtest"
)

func TestConformanceOfUCX(t *testing.T) {
	ucxtest.Loaded(t, func(t *testing.T, _ ucxtest.Install) {
		conform(t, transport.UCX, func(_ *sim.Network, b transport.Bell) (transport.Transport, error) {
			endpoint, err := tcp.Listen("127.0.0.1", transport.Ports{})
			if err != nil {
				return nil, err
			}
			return ucx.New(ucx.Config{Endpoint: endpoint, Bell: b, Ranks: 2})
		})
	})
}
