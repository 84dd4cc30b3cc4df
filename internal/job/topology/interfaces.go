// Package topology lists a host's network addresses (interfaces.go), chooses those on which a rank listens (choose.go),
// and finds the nearest one to each GPU (pci.go). From the routing tables (routes.go), it works out which of its
// interfaces to pair with those of another host (paths.go).
package topology

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// An Address is one address of a network interface.
type Address struct {
	Interface string
	IP        netip.Addr
	// Mbps is the interface's speed, or 0 if that is not known.
	Mbps int
	// device is the interface's location on the PCI bus. Its path is nil for a virtual interface.
	device location
	// index is the kernel's number for the interface. tunnel is set if the interface is point-to-point.
	index  int
	tunnel bool
}

func (a Address) String() string { return a.Interface + " " + a.IP.String() }

// Loopback is where the ranks of a job on one host listen.
var Loopback = Address{Interface: "lo", IP: netip.AddrFrom4([4]byte{127, 0, 0, 1})}

// A Host holds the addresses and routes of one host.
type Host struct {
	// addresses is sorted by speed, the fastest first, and then with IPv4 before IPv6.
	addresses []Address
	routes    []route
	sysfs     string
}

// ReadHost lists the addresses of the interfaces that are up, and the routes.
func ReadHost() (Host, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return Host{}, fmt.Errorf("list the network interfaces: %w", err)
	}
	var addresses []Address
	for _, i := range interfaces {
		if i.Flags&net.FlagUp == 0 {
			continue
		}
		addrs, _ := i.Addrs() // An interface that has just been removed has no addresses.
		for _, a := range addrs {
			// An IPv6 link-local address needs a zone, whose name differs from host to host.
			if p, err := netip.ParsePrefix(a.String()); err == nil && (p.Addr().Is4() || !p.Addr().IsLinkLocalUnicast()) {
				addresses = append(addresses, Address{Interface: i.Name, IP: p.Addr(), index: i.Index, tunnel: i.Flags&net.FlagPointToPoint != 0})
			}
		}
	}
	h := newHost("/sys", addresses)
	h.routes = readRoutes()
	return h, nil
}

func newHost(sysfs string, addresses []Address) Host {
	for i := range addresses {
		a := &addresses[i]
		dir := filepath.Join(sysfs, "class/net", a.Interface)
		a.device, a.Mbps = locationOf(filepath.Join(dir, "device")), speedOf(dir)
	}
	slices.SortStableFunc(addresses, func(a, b Address) int { return cmp.Or(b.Mbps-a.Mbps, a.IP.BitLen()-b.IP.BitLen()) })
	return Host{addresses: addresses, sysfs: sysfs}
}

// speedOf returns the speed of the interface with a folder in sysfs, or 0. The speed that a virtual interface reports is
// meaningless, unless the interface runs over a real one, as a bond or a VLAN does.
func speedOf(dir string) int {
	lower, _ := filepath.Glob(filepath.Join(dir, "lower_*"))
	if locationOf(filepath.Join(dir, "device")).path == nil && !slices.ContainsFunc(lower, func(dir string) bool { return speedOf(dir) > 0 }) {
		return 0
	}
	return max(readNumber(filepath.Join(dir, "speed")), 0)
}

// readNumber returns the number in a file, or -1 if there is none.
func readNumber(path string) int {
	text, _ := os.ReadFile(path)
	if n, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		return n
	}
	return -1
}

// JoinIPs returns the IP addresses, joined with commas.
func JoinIPs(addresses []Address) string {
	ips := make([]string, len(addresses))
	for i, a := range addresses {
		ips[i] = a.IP.String()
	}
	return strings.Join(ips, ",")
}
