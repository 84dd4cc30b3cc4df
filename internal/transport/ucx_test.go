package transport_test

import (
	"testing"

	"github.com/sluice/sluice/internal/nic"
	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/internal/transport/sim"
	"github.com/sluice/sluice/internal/transport/tcp"
	"github.com/sluice/sluice/internal/transport/ucx"
	"github.com/sluice/sluice/internal/transport/ucxtest"
)

func TestConformanceOfUCX(t *testing.T) {
	ucxtest.Loaded(t, func(t *testing.T, _ ucxtest.Install) {
		conform(t, transport.UCX, func(_ *sim.Network, b transport.Bell) (transport.Transport, error) {
			endpoint, err := tcp.Listen("127.0.0.1", nic.Ports{})
			if err != nil {
				return nil, err
			}
			return ucx.New(ucx.Config{Endpoint: endpoint, Bell: b, Ranks: 2})
		})
	})
}
