package runtime

import (
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/topology"
	"github.com/sluice/sluice/internal/net/transport"
)

// A situation is the part of a card that says how a rank can be reached.
type situation struct {
	// hosts are the addresses on which it listens, joined with commas.
	hosts string
	tls   bool
	// container tells apart ranks of one machine that cannot share everything.
	container container

	// nearest is, for each GPU that the rank sees, an index into hosts.
	nearest []uint8
	gpuRequest
}

// A container names a process's namespaces. Rings are offered on a socket of the first,
// and memory is found through the second.
type container struct{ network, processes string }

func ownContainer() container {
	network, _ := os.Readlink("/proc/self/ns/net")
	processes, _ := os.Readlink("/proc/self/ns/pid")
	return container{network, processes}
}

// chooseAddresses keeps a job that cannot leave its machine on loopback.
func chooseAddresses(spread bool, patterns []string) (machine topology.Machine, chosen []topology.Address, err error) {
	if spread || patterns != nil {
		if machine, err = topology.Survey(); err != nil {
			return machine, nil, err
		}
		if chosen, err = machine.Choose(patterns); err != nil {
			return machine, nil, fault.New(fault.Usage, "-ll:interfaces %q: %w", strings.Join(patterns, ","), err)
		}
	}
	if chosen = slices.DeleteFunc(chosen, func(a topology.Address) bool { return !spread && !a.IP.IsLoopback() }); len(chosen) == 0 {
		chosen = []topology.Address{topology.Loopback}
	}
	return machine, chosen, nil
}

func situate(env *environment, s *flags.Settings, driver *device.Driver) (situation, error) {
	machine, chosen, err := chooseAddresses(env.job.Spread, s.Interfaces)
	own := situation{hosts: topology.Hosts(chosen), tls: s.TLS, container: env.container}
	if driver != nil {
		own.gpuRequest = requestGPUs(s, driver)
	}
	if driver != nil && len(chosen) > 1 {
		for _, p := range machine.Pair(driver.Addresses(), chosen) {
			own.nearest = append(own.nearest, uint8(slices.IndexFunc(chosen, func(a topology.Address) bool { return a.IP == p.IP })))
		}
	}
	return own, err
}

// preferNearest puts first, in every rank's addresses, the one nearest its first GPU.
func (r roster) preferNearest() {
	for rank, ordinals := range r.divideGPUs() {
		c := &r.cards[rank]
		if len(c.nearest) == 0 {
			continue
		}
		host := strings.Split(c.hosts, ",")[c.nearest[ordinals[0]]]
		c.addrs[transport.TCP], c.monitor.Addr = transport.Prefer(c.addrs[transport.TCP], host), transport.Prefer(c.monitor.Addr, host)
	}
}

// checkSituation says why this rank and another cannot be of one job.
func (r roster) checkSituation(self, rank int) error {
	far := &r.cards[rank]
	if far.tls != r.own.tls {
		return fmt.Errorf("rank %d has -ll:tls %v and rank %d has %v; give every rank the same", self, r.own.tls, rank, far.tls)
	}
	if far.machine == r.own.machine && far.container.network == r.own.container.network {
		return nil
	}
	for _, pair := range [][2]int{{self, rank}, {rank, self}} {
		if c := &r.cards[pair[0]]; c.onLoopbackOnly() {
			return fmt.Errorf("rank %d, on %s, listens only on %s, where rank %d cannot reach it; name another with -ll:interfaces",
				pair[0], c.monitor.Host, c.hosts, pair[1])
		}
	}
	return nil
}

func (s *situation) onLoopbackOnly() bool {
	return !slices.ContainsFunc(strings.Split(s.hosts, ","), func(host string) bool {
		ip, _ := netip.ParseAddr(host)
		return !ip.IsLoopback()
	})
}

// noteContainers gives the job's one notice that containers keep ranks of a host from
// sharing memory. It falls to the higher of the first two such ranks.
func (r roster) noteContainers(log *slog.Logger) {
	firstOn := map[[2]string]int{}
	for rank := range r.cards {
		c := &r.cards[rank]
		if !c.mappable {
			continue
		}
		host := [2]string{c.machine, c.node}
		first, known := firstOn[host]
		switch {
		case !known:
			firstOn[host] = rank
		case c.container == r.cards[first].container:
		case c == r.own:
			log.Warn("ranks of one host are in different network or PID namespaces, so copies between them take a slower path", "peer", first)
			return
		default:
			return
		}
	}
}
