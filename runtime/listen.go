package runtime

import (
	"slices"

	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/shm"
	"github.com/sluice/sluice/internal/net/transport/tcp"
)

func allows(networks []string, name string) bool {
	return networks == nil || slices.Contains(networks, name)
}

func (b *builder) listenSockets(networks []string, bell transport.Bell) (transports []transport.Transport, _ transport.Endpoint, err error) {
	defer func() {
		if err != nil {
			for _, t := range transports {
				_ = t.Close()
			}
		}
	}()
	b.job.Confine(b.settings.Ports)
	if allows(networks, flags.SHM) {
		t, err := shm.New(bell)
		if err != nil {
			return transports, nil, err
		}
		transports = append(transports, t)
	}
	var overUCX transport.Transport
	if overUCX, b.noUCX, err = b.openUCX(); err != nil {
		return transports, nil, err
	}
	if overUCX != nil {
		transports = append(transports, overUCX)
	}
	if allows(networks, flags.TCP) {
		t, err := tcp.New(b.situation.hosts, b.job.Ports, bell)
		if err != nil {
			return transports, nil, err
		}
		transports = append(transports, t)
	}
	endpoint, err := tcp.Listen(b.situation.hosts, b.job.Ports)
	return transports, endpoint, err
}
