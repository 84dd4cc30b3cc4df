package topology

import (
	"cmp"
	"net/netip"
	"slices"
)

// A NIC is what other hosts need to know about the interface that has an address.
type NIC struct {
	// Number is the same for all the addresses of one interface.
	Number uint8
	// Mbps is the interface's speed, or 0 if that is not known.
	Mbps uint32
}

// NICs returns the NIC of each of the chosen addresses.
func NICs(chosen []Address) []NIC {
	nics := make([]NIC, len(chosen))
	for i, a := range chosen {
		first := slices.IndexFunc(chosen, func(b Address) bool { return b.Interface == a.Interface })
		nics[i] = NIC{Number: uint8(first), Mbps: uint32(a.Mbps)}
	}
	return nics
}

// A Remote is an address of another host.
type Remote struct {
	IP netip.Addr
	NIC
}

// A Path joins an interface of this host to one of another host.
type Path struct {
	From Address
	To   Remote
	// Ambiguous is set if other interfaces have as good a route to To, so that the kernel must be told which one to use.
	Ambiguous bool
}

// mbps returns the speed of the slower end, among those whose speed is known.
func (p Path) mbps() int {
	from, to := p.From.Mbps, int(p.To.Mbps)
	return min(cmp.Or(from, to), cmp.Or(to, from))
}

// Paths returns the paths over which to spread the traffic from the chosen addresses to another host. It makes no system
// call, and cannot tell whether a path works.
//
// It leaves out the paths that have less than half the speed of the fastest. That keeps a management network free, and
// still uses 100 Gbit/s beside 200. Each interface that remains, at either end, is in at least one path.
func (h Host) Paths(chosen []Address, remotes []Remote) []Path {
	possible, fastest := h.possiblePaths(chosen, remotes), 0
	for _, p := range possible {
		fastest = max(fastest, p.mbps())
	}
	possible = slices.DeleteFunc(possible, func(p Path) bool { return 2*p.mbps() < fastest })

	var paths []Path
	usesFrom, usesTo := map[string]int{}, map[uint8]int{}
	take := func(fits func(Path) bool) {
		fitting := slices.DeleteFunc(slices.Clone(possible), func(p Path) bool { return !fits(p) })
		if len(fitting) == 0 {
			return
		}
		uses := func(p Path) int { return usesFrom[p.From.Interface] + usesTo[p.To.Number] }
		p := slices.MinFunc(fitting, func(p, q Path) int { return uses(p) - uses(q) })
		paths = append(paths, p)
		usesFrom[p.From.Interface]++
		usesTo[p.To.Number]++
	}
	for _, from := range chosen {
		take(func(p Path) bool { return p.From.Interface == from.Interface && usesFrom[from.Interface] == 0 })
	}
	for _, to := range remotes {
		take(func(p Path) bool { return p.To.Number == to.Number && usesTo[to.Number] == 0 })
	}
	return paths
}

// possiblePaths returns every pair of a chosen and a remote address that the routing tables allow. Pairs with a route
// of their own come before those that have only a default route, which says little about what it reaches.
func (h Host) possiblePaths(chosen []Address, remotes []Remote) []Path {
	var specific, byDefault []Path
	for _, to := range remotes {
		if to.IP.IsLoopback() || slices.ContainsFunc(h.addresses, func(a Address) bool { return a.IP == to.IP }) {
			continue // The address would lead back to this host.
		}
		leading, bits := h.interfacesTo(to.IP)
		for _, from := range chosen {
			// A tunnel, such as a VPN, only takes bandwidth from the interface that it runs over.
			if !leading[from.index] || from.IP.Is4() != to.IP.Is4() || from.tunnel {
				continue
			}
			p := Path{From: from, To: to, Ambiguous: len(leading) > 1}
			if bits > 0 {
				specific = append(specific, p)
			} else {
				byDefault = append(byDefault, p)
			}
		}
	}
	return append(specific, byDefault...)
}
