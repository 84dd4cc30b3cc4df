package networks

import (
	"errors"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/net/transport/tcp"
	"github.com/sluice/sluice/internal/net/transport/ucx"
)

// addUCX adds the UCX transport, or else sets l.NoUCX. A missing UCX is an error only if
// -ll:networks asks for it.
func (l *Listeners) addUCX(c Config) error {
	s := c.Settings
	asked := slices.Contains(s.Networks, flags.UCX)
	switch {
	case asked && s.TLS:
		return fault.New(fault.Usage, "-ll:tls cannot encrypt what goes over ucx; leave out one of the two")
	case asked:
	case s.Networks != nil:
		l.NoUCX = errLeftOut
	case len(c.RDMAPorts()) == 0:
		l.NoUCX = errors.New("there is no active RDMA port; -ll:networks ucx uses it all the same")
	case !c.Job.MultiHost:
		l.NoUCX = errors.New("the job runs on one host")
	case s.TLS:
		l.NoUCX = errors.New("-ll:tls cannot encrypt it")
	}
	if l.NoUCX != nil {
		return nil
	}
	endpoint, err := tcp.Listen(c.IPs, c.Job.Ports)
	if err != nil {
		return err
	}
	t, err := ucx.New(ucx.Config{
		Endpoint: endpoint, Bell: c.Bell, Ranks: c.Job.Size, Automatic: !asked, HasFallback: Allows(s, flags.TCP), Ports: c.Job.Ports,
	})
	switch {
	case err == nil:
		l.Data = append(l.Data, t)
	case asked:
		return fault.New(fault.Usage, "-ll:networks asks for ucx on rank %d: %w", c.Job.Rank, err)
	default:
		l.NoUCX = err
	}
	return nil
}
