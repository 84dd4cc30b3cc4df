package topology

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// routedHost makes a host from interfaces that are separated by semicolons. Each is a name, a speed in Gbit/s, and
// then addresses with their subnets, and routes that start with ">".
func routedHost(text string) (h Host) {
	for index, line := range strings.Split(text, ";") {
		words := strings.Fields(line)
		gbps, _ := strconv.Atoi(words[1])
		for _, word := range words[2:] {
			word, isRoute := strings.CutPrefix(word, ">")
			prefix := netip.MustParsePrefix(word)
			h.routes = append(h.routes, route{to: prefix.Masked(), index: index})
			if !isRoute {
				h.addresses = append(h.addresses, Address{Interface: words[0], IP: prefix.Addr(), Mbps: 1000 * gbps, index: index, tunnel: words[0] == "wg0"})
			}
		}
	}
	return h
}

func TestPaths(t *testing.T) {
	for _, c := range []struct{ name, own, other, want string }{
		{
			"a subnet for each pair, listed in another order",
			"a 0 10.1.0.1/24; b 0 10.2.0.1/24", "b 0 10.2.0.2/24; a 0 10.1.0.2/24", "a>10.1.0.2 b>10.2.0.2",
		},
		{
			"two families on each interface",
			"a 0 10.1.0.1/24 fd01::1/64; b 0 10.2.0.1/24 fd02::1/64", "a 0 10.1.0.2/24 fd01::2/64; b 0 fd02::2/64", "a>10.1.0.2 b>fd02::2",
		},
		{
			"a management network, and 100 beside 200",
			"a 200 10.1.0.1/24; b 100 10.2.0.1/24; m 25 10.9.0.1/24 >0.0.0.0/0", "a 200 10.1.0.2/24; b 100 10.2.0.2/24; m 25 10.9.0.2/24", "a>10.1.0.2 b>10.2.0.2",
		},
		{
			"the fastest interface leads elsewhere",
			"ib 400 10.8.0.1/24; a 10 10.1.0.1/24; b 10 10.2.0.1/24", "a 10 10.1.0.2/24; b 10 10.2.0.2/24", "a>10.1.0.2 b>10.2.0.2",
		},
		{
			"only one host knows its speeds",
			"a 0 10.1.0.1/24; m 0 10.9.0.1/24", "a 100 10.1.0.2/24; m 1 10.9.0.2/24", "a>10.1.0.2",
		},
		{
			"a pod's own interface beside real ones",
			"a 100 10.1.0.1/24; eth0 0 10.9.0.1/32 >0.0.0.0/0", "a 100 10.1.0.2/24; eth0 0 10.9.1.1/32", "a>10.1.0.2",
		},
		{
			"one subnet",
			"a 0 10.1.0.1/24; b 0 10.1.0.2/24", "a 0 10.1.0.3/24; b 0 10.1.0.4/24", "a!>10.1.0.3 b!>10.1.0.4",
		},
		{
			"one subnet, and more interfaces here",
			"a 0 10.1.0.1/24; b 0 10.1.0.2/24; c 0 10.1.0.3/24", "a 0 10.1.0.4/24; b 0 10.1.0.5/24", "a!>10.1.0.4 b!>10.1.0.5 c!>10.1.0.4",
		},
		{
			"one subnet, and more interfaces there",
			"a 200 10.1.0.1/24", "a 100 10.1.0.2/24; b 100 10.1.0.3/24", "a>10.1.0.2 a>10.1.0.3",
		},
		{
			"a route for each rail",
			"a 400 10.1.1.0/31 >10.1.0.0/16; b 400 10.2.1.0/31 >10.2.0.0/16; m 1 10.9.0.1/24 >0.0.0.0/0",
			"b 400 10.2.2.0/31; a 400 10.1.2.0/31; m 1 10.9.0.2/24", "a>10.1.2.0 b>10.2.2.0",
		},
		{
			"a default route for each interface",
			"a 100 10.1.1.1/24 >0.0.0.0/0; b 100 10.2.1.1/24 >0.0.0.0/0; m 1 10.9.1.1/24 >0.0.0.0/0",
			"a 100 10.1.2.1/24; b 100 10.2.2.1/24; m 1 10.9.2.1/24", "a!>10.1.2.1 b!>10.2.2.1",
		},
		{
			"a subnet comes before a default route",
			"a 0 10.1.0.1/24 >0.0.0.0/0 fd01::1/64", "a 0 10.5.0.2/24 fd01::2/64", "a>fd01::2",
		},
		{
			"a tunnel, an address of both hosts and one without a route",
			"twin 0 10.4.0.1/24; wg0 0 10.3.0.1/24; x 0 10.5.1.1/24; a 0 10.1.0.1/24", "twin 0 10.4.0.1/24; wg0 0 10.3.0.2/24; x 0 10.5.2.1/24; a 0 10.1.0.2/24", "a>10.1.0.2",
		},
		{"no route", "a 0 10.1.0.1/24", "a 0 10.2.0.2/24", ""},
	} {
		own, other := routedHost(c.own), routedHost(c.other)
		var remotes []Remote
		for i, nic := range NICs(other.addresses) {
			remotes = append(remotes, Remote{IP: other.addresses[i].IP, NIC: nic})
		}
		var got []string
		for _, p := range own.Paths(own.addresses, remotes) {
			if p.From.IP.Is4() != p.To.IP.Is4() {
				t.Errorf("%s: a path from %v to %v", c.name, p.From, p.To.IP)
			}
			got = append(got, fmt.Sprintf("%s%s>%v", p.From.Interface, map[bool]string{true: "!"}[p.Ambiguous], p.To.IP))
		}
		if !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestPathsLeaveOnlyFromChosenInterfaces(t *testing.T) {
	own := routedHost("a 0 10.1.0.1/24 >0.0.0.0/0; b 0 10.2.0.1/24")
	remotes := []Remote{{IP: netip.MustParseAddr("10.1.0.2")}, {IP: netip.MustParseAddr("10.2.0.2"), NIC: NIC{Number: 1}}}
	if paths := own.Paths(own.addresses[:1], remotes); len(paths) != 1 || paths[0].To != remotes[0] {
		t.Errorf("got %v", paths)
	}
}
