package topology

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"
)

// maxAddresses limits the number of addresses on which a rank listens.
const maxAddresses = 16

// containerBridge matches the interfaces that Docker, Podman, libvirt, LXD and the usual
// Kubernetes networks add to a host. Their addresses repeat from host to host, or are not routed.
var containerBridge = regexp.MustCompile(
	`^(docker|br-[0-9a-f]{12}$|podman|cni|virbr|lx[cd]br|incusbr|flannel|cali|tunl|vxlan\.calico|cilium_|weave|kube-|nodelocaldns)`)

// A pattern matches interfaces by name, or addresses by subnet.
type pattern struct {
	exclude bool
	name    string
	subnet  netip.Prefix
}

func parsePattern(text string) (p pattern, err error) {
	text, p.exclude = strings.CutPrefix(strings.TrimSpace(text), "^")
	if ip, err := netip.ParseAddr(text); err == nil {
		p.subnet = netip.PrefixFrom(ip, ip.BitLen())
		return p, nil
	}
	if strings.Contains(text, "/") {
		p.subnet, err = netip.ParsePrefix(text)
	} else {
		p.name = text
		_, err = path.Match(text, "")
	}
	if err != nil || text == "" {
		return p, fmt.Errorf("%q is neither a name, such as eth0 or ib*, nor a subnet, such as 10.1.0.0/16 or fd00::/8", text)
	}
	return p, nil
}

func (p pattern) matches(a Address) bool {
	named, _ := path.Match(p.name, a.Interface)
	return named || p.subnet.Contains(a.IP)
}

// Check validates the syntax of patterns for [Host.Choose].
func Check(patterns []string) error {
	for _, text := range patterns {
		if _, err := parsePattern(text); err != nil {
			return err
		}
	}
	return nil
}

// Choose returns the addresses that match the patterns, best first. A pattern is an address, a subnet, or an
// interface's name with the wildcards * and ?. A pattern that starts with ^ excludes what it matches.
//
// If there are only exclusions, Choose takes all the ordinary interfaces that remain. If there are none, it takes the
// container bridges, and failing those, loopback.
func (h Host) Choose(patterns []string) ([]Address, error) {
	candidates := slices.Clone(h.addresses)
	var wanted []pattern
	for _, text := range patterns {
		p, err := parsePattern(text)
		switch {
		case err != nil:
			return nil, err
		case p.exclude:
			candidates = slices.DeleteFunc(candidates, p.matches)
		default:
			wanted = append(wanted, p)
		}
	}
	var chosen []Address
	take := func(matches func(Address) bool) {
		for _, a := range candidates {
			if matches(a) && !slices.ContainsFunc(chosen, func(c Address) bool { return c.IP == a.IP }) {
				chosen = append(chosen, a)
			}
		}
	}
	for _, p := range wanted {
		take(p.matches)
	}
	for limit := 0; wanted == nil && chosen == nil && limit <= loopbackInterface; limit++ {
		take(func(a Address) bool { return preference(a) <= limit })
	}
	if chosen == nil {
		return nil, fmt.Errorf("no interface that is up matches; this host has %s", h.describeAddresses())
	}
	return chosen[:min(len(chosen), maxAddresses)], nil
}

const (
	ordinaryInterface = iota
	bridgeInterface
	loopbackInterface
)

func preference(a Address) int {
	switch {
	case a.IP.IsLoopback():
		return loopbackInterface
	case containerBridge.MatchString(a.Interface) || a.Interface == Loopback.Interface || a.IP.IsLinkLocalUnicast():
		return bridgeInterface
	}
	return ordinaryInterface
}

func (h Host) describeAddresses() string {
	names := make([]string, len(h.addresses))
	for i, a := range h.addresses {
		names[i] = a.String()
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}
