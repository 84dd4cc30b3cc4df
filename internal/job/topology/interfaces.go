// Package topology lists a host's network addresses (interfaces.go), chooses those on which a rank listens (choose.go),
// and finds the nearest one to each GPU (pci.go).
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
}

func (a Address) String() string { return a.Interface + " " + a.IP.String() }

// Loopback is where the ranks of a job on one host listen.
var Loopback = Address{Interface: "lo", IP: netip.AddrFrom4([4]byte{127, 0, 0, 1})}

// A Host holds the addresses of one host.
type Host struct {
	// addresses is sorted by speed, the fastest first, and then with IPv4 before IPv6.
	addresses []Address
	sysfs     string
}

// ReadHost lists the addresses of the interfaces that are up.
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
				addresses = append(addresses, Address{Interface: i.Name, IP: p.Addr()})
			}
		}
	}
	return newHost("/sys", addresses), nil
}

func newHost(sysfs string, addresses []Address) Host {
	for i := range addresses {
		a := &addresses[i]
		dir := filepath.Join(sysfs, "class/net", a.Interface)
		a.device = locationOf(filepath.Join(dir, "device"))
		if a.device.path != nil { // The speed that a virtual interface reports is meaningless.
			a.Mbps = max(readNumber(filepath.Join(dir, "speed")), 0)
		}
	}
	slices.SortStableFunc(addresses, func(a, b Address) int { return cmp.Or(b.Mbps-a.Mbps, a.IP.BitLen()-b.IP.BitLen()) })
	return Host{addresses: addresses, sysfs: sysfs}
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
