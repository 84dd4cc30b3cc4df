package runtime

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/wiring"
	"github.com/sluice/sluice/internal/dma/engine"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/tcp"
	"github.com/sluice/sluice/internal/net/transport/ucx"
)

var errLeftOut = errors.New("-ll:networks leaves it out")

// openUCX returns the transport, or else why the rank does without. That is an error only
// if the settings ask for it.
func (b *builder) openUCX() (t transport.Transport, absent, err error) {
	s := b.settings
	asked := slices.Contains(s.Networks, flags.UCX)
	switch {
	case asked && s.TLS:
		return nil, nil, fault.New(fault.Usage, "-ll:tls cannot encrypt what goes over ucx; leave out one of the two")
	case asked:
	case s.Networks != nil:
		return nil, errLeftOut, nil
	case len(b.env.rdmaPorts()) == 0:
		return nil, errors.New("there is no active RDMA port; -ll:networks ucx uses it all the same"), nil
	case !b.job.Spread:
		return nil, errors.New("the job cannot leave its machine"), nil
	case s.TLS:
		return nil, errors.New("-ll:tls cannot encrypt it"), nil
	}
	endpoint, err := tcp.Listen(b.situation.hosts, b.job.Ports)
	if err != nil {
		return nil, nil, err
	}
	t, absent = ucx.New(ucx.Config{
		Endpoint: endpoint, Bell: b.bell, Ranks: b.Size(), Automatic: !asked, HasFallback: allows(s.Networks, flags.TCP), Ports: b.job.Ports,
	})
	if absent != nil && asked {
		err = fault.New(fault.Usage, "-ll:networks asks for ucx on rank %d: %w", b.Rank(), absent)
	}
	return t, absent, err
}

// remoteWrites returns the network that has them, if there is one. They bypass checksums.
func (b *builder) remoteWrites(everyone roster) engine.Network {
	at := slices.IndexFunc(b.transports, func(t transport.Transport) bool { return t.Network() == transport.UCX })
	if at < 0 || b.settings.Checksum {
		return engine.Network{}
	}
	return engine.Network{Registrar: b.transports[at].(transport.Registrar), BindCUDA: b.settings.BindCUDA, Reaches: func(rank int) bool {
		far := &everyone.cards[rank]
		return everyone.own.reaches(far, transport.UCX) && !everyone.own.reaches(far, transport.SHM)
	}}
}

// describeUCX loads it, if the rank may use it.
func (rt *Runtime) describeUCX() wiring.Transport {
	t, err := wiring.Transport{Network: transport.UCX.String()}, rt.noUCX
	var info ucx.Info
	if err == nil && rt.roster.own.addrs[transport.UCX] == "" {
		err = errLeftOut
	}
	if err == nil {
		info, err = ucx.Describe()
	}
	if err != nil {
		t.Absent = err.Error()
		return t
	}
	direct := "GPUDirect is tried on first use"
	if info.NoGPUDirect != nil {
		direct = "no GPUDirect: " + info.NoGPUDirect.Error()
	}
	t.Detail = fmt.Sprintf("%s over %s; %s", info.Version, strings.Join(info.Devices, ", "), direct)
	return t
}
