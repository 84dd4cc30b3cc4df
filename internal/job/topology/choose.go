package topology

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"
)

// MaxAddresses is the most that a rank listens on.
const MaxAddresses = 16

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
	} else if _, err = path.Match(text, ""); text == "" {
		err = errors.New("it is empty")
	} else {
		p.name = text
	}
	if err != nil {
		return p, fmt.Errorf("%q is neither a name, such as eth0 or ib*, nor a subnet, such as 10.1.0.0/16 or fd00::/8", text)
	}
	return p, nil
}

func (p pattern) matches(a Address) bool {
	named, _ := path.Match(p.name, a.Interface)
	return named || p.subnet.Contains(a.IP)
}

// Check says what is wrong with a list for [Machine.Choose], on any machine.
func Check(patterns []string) error {
	for _, text := range patterns {
		if _, err := parsePattern(text); err != nil {
			return err
		}
	}
	return nil
}

// Choose returns the addresses that match the patterns, best first. A pattern is a name,
// in which * and ? are wild, an address or a subnet; ^ before one excludes what it matches.
//
// If none includes anything, all are taken but container bridges and loopback. Those come,
// in that order, only where there is nothing better.
func (m Machine) Choose(patterns []string) ([]Address, error) {
	candidates := slices.Clone(m.addresses)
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
	for limit := 0; wanted == nil && chosen == nil && limit <= gradeLoopback; limit++ {
		take(func(a Address) bool { return grade(a) <= limit })
	}
	if chosen == nil {
		return nil, fmt.Errorf("no interface that is up matches; this host has %s", m.inventory())
	}
	return chosen[:min(len(chosen), MaxAddresses)], nil
}

const (
	gradeOrdinary = iota
	gradeBridge
	gradeLoopback
)

func grade(a Address) int {
	switch {
	case a.IP.IsLoopback():
		return gradeLoopback
	case containerBridge.MatchString(a.Interface) || a.Interface == Loopback.Interface || a.IP.IsLinkLocalUnicast():
		return gradeBridge
	}
	return gradeOrdinary
}

func (m Machine) inventory() string {
	if len(m.addresses) == 0 {
		return "none"
	}
	names := make([]string, len(m.addresses))
	for i, a := range m.addresses {
		names[i] = a.String()
	}
	return strings.Join(names, ", ")
}
