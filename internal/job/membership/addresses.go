package membership

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/job/topology"
	"github.com/sluice/sluice/internal/net/transport"
)

// ChooseAddresses returns the addresses to listen on, best first, given the patterns of -ll:interfaces. multiHost is set
// if the job may span several hosts. Otherwise only loopback is used.
func ChooseAddresses(multiHost bool, patterns []string) (host topology.Host, chosen []topology.Address, err error) {
	if multiHost || patterns != nil {
		host, err = topology.ReadHost()
		if err != nil {
			return host, nil, err
		}
		chosen, err = host.Choose(patterns)
		if err != nil {
			return host, nil, fault.New(fault.Usage, "-ll:interfaces %q: %w", strings.Join(patterns, ","), err)
		}
	}
	chosen = slices.DeleteFunc(chosen, func(a topology.Address) bool { return !multiHost && !a.IP.IsLoopback() })
	if len(chosen) == 0 {
		chosen = []topology.Address{topology.Loopback}
	}
	return host, chosen, nil
}

// Interfaces is what a rank knows of its host's network. Only a summary of it is in the Member.
type Interfaces struct {
	Host topology.Host
	// Chosen has the addresses on which the rank listens.
	Chosen []topology.Address
}

// ChooseIPs sets m.IPs, m.NICs and m.NearestIP. It calls gpus, for the GPUs' PCI addresses, only if there are several IPs.
func (m *Member) ChooseIPs(multiHost bool, patterns []string, gpus func() []string) (Interfaces, error) {
	host, chosen, err := ChooseAddresses(multiHost, patterns)
	m.IPs, m.NICs = topology.JoinIPs(chosen), topology.NICs(chosen)
	if len(chosen) > 1 {
		for _, nearest := range host.Pair(gpus(), chosen) {
			index := slices.IndexFunc(chosen, func(a topology.Address) bool { return a.IP == nearest.IP })
			m.NearestIP = append(m.NearestIP, uint8(index))
		}
	}
	return Interfaces{Host: host, Chosen: chosen}, err
}

// preferNearestIP reorders every rank's addresses, so that they start with the one nearest that rank's first GPU.
func (t Table) preferNearestIP() {
	for rank, ordinals := range t.DivideGPUs() {
		if m := &t.Members[rank]; len(m.NearestIP) > 0 {
			ip := strings.Split(m.IPs, ",")[m.NearestIP[ordinals[0]]]
			m.Addrs[transport.TCP] = transport.Prefer(m.Addrs[transport.TCP], ip)
			m.Contact.Addr = transport.Prefer(m.Contact.Addr, ip)
		}
	}
}

func (m *Member) onLoopbackOnly() bool {
	return !slices.ContainsFunc(strings.Split(m.IPs, ","), func(text string) bool {
		ip, _ := netip.ParseAddr(text)
		return !ip.IsLoopback()
	})
}
