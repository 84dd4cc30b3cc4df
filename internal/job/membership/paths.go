package membership

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/job/topology"
	"github.com/sluice/sluice/internal/net/transport"
)

// A Path is one way to reach a peer over TCP.
type Path struct {
	// Addr is one of the peer's addresses, with its port.
	Addr string
	// Source is the address to send from, and Device is the interface to send through. If they are not set, the kernel
	// chooses them.
	Source netip.Addr
	Device string
}

// PathsTo returns the paths over which to spread large copies to a peer that this rank reaches over TCP. There is at
// least one. It makes no system call.
func (t Table) PathsTo(peer int, own Interfaces) []Path {
	other := &t.Members[peer]
	addrs := strings.Split(other.Addrs[transport.TCP], ",")
	var found []topology.Path
	remotes, addrOf := other.remotes(addrs)
	if !t.Own().sharesNetworkNamespace(other) {
		found = own.Host.Paths(own.Chosen, remotes)
	}
	if len(found) == 0 {
		return []Path{{Addr: addrs[0]}}
	}
	first := t.firstPath(found, own)
	paths := make([]Path, len(found))
	for i, p := range slices.Concat(found[first:], found[:first]) {
		paths[i] = Path{Addr: addrOf[p.To.IP], Source: p.From.IP}
		// A socket that is bound to a device refuses replies that arrive on another, so bind only where it is needed.
		if p.Ambiguous {
			paths[i].Device = p.From.Interface
		}
	}
	return paths
}

// remotes describes those of the member's IPs that are among addrs, and returns each one's address with its port. They
// keep the order of m.IPs, which is the same for all the ranks of a host, so that two hosts pair their interfaces in order.
func (m *Member) remotes(addrs []string) (remotes []topology.Remote, addrOf map[netip.Addr]string) {
	addrOf = map[netip.Addr]string{}
	for _, addr := range addrs {
		if parsed, err := netip.ParseAddrPort(addr); err == nil {
			addrOf[parsed.Addr()] = addr
		}
	}
	for i, text := range strings.Split(m.IPs, ",") {
		if ip, _ := netip.ParseAddr(text); addrOf[ip] != "" && i < len(m.NICs) {
			remotes = append(remotes, topology.Remote{IP: ip, NIC: m.NICs[i]})
		}
	}
	return remotes, addrOf
}

// firstPath returns the index of the path from the interface nearest this rank's GPU. The ranks of a host that have no
// such path begin with different ones.
func (t Table) firstPath(paths []topology.Path, own Interfaces) int {
	if m := t.Own(); len(m.NearestIP) > 0 {
		// NewTable has moved the nearest address to the front.
		addr, _, _ := strings.Cut(m.Addrs[transport.TCP], ",")
		nearest, _ := netip.ParseAddrPort(addr)
		for _, a := range own.Chosen {
			at := slices.IndexFunc(paths, func(p topology.Path) bool { return p.From.Interface == a.Interface })
			if a.IP == nearest.Addr() && at >= 0 {
				return at
			}
		}
	}
	return t.LocalRank() % len(paths)
}
