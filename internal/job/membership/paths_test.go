package membership

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/job/topology"
	"github.com/sluice/sluice/internal/net/transport"
)

func TestRanksOfAHostBeginWithDifferentPaths(t *testing.T) {
	var (
		own   Interfaces
		paths []topology.Path
	)
	for i, name := range []string{"a", "b", "c"} {
		own.Chosen = append(own.Chosen, topology.Address{Interface: name, IP: netip.AddrFrom4([4]byte{10, byte(i), 0, 1})})
		paths = append(paths, topology.Path{From: own.Chosen[i]})
	}
	for _, c := range []struct {
		nearest []uint8
		want    []int
	}{{[]uint8{2, 2, 0, 1}, []int{2, 2, 0, 1}}, {nil, []int{0, 1, 2, 0}}} {
		table := Table{Members: make([]Member, len(c.want))}
		for rank := range table.Members {
			m := &table.Members[rank]
			m.IPs, m.NearestIP, m.GPUs = topology.JoinIPs(own.Chosen), c.nearest, sees("abcd")
			m.Addrs[transport.TCP] = "10.0.0.1:5,10.1.0.1:6,10.2.0.1:7"
		}
		table.preferNearestIP()
		var got []int
		for table.Rank = range table.Members {
			got = append(got, table.firstPath(paths, own))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("with the nearest addresses %v, the ranks begin with %v, want %v", c.nearest, got, c.want)
		}
	}
}

func TestRemotesAreTheAddressesAtWhichARankListens(t *testing.T) {
	m := Member{IPs: "10.0.0.1,10.1.0.1,fd00::1", NICs: []topology.NIC{{Number: 0}, {Number: 1}, {Number: 2, Mbps: 100}}}
	remotes, addrOf := m.remotes([]string{"[fd00::1]:7", "10.0.0.1:5"})
	want := []topology.Remote{{IP: netip.MustParseAddr("10.0.0.1")}, {IP: netip.MustParseAddr("fd00::1"), NIC: m.NICs[2]}}
	if !slices.Equal(remotes, want) || addrOf[want[1].IP] != "[fd00::1]:7" {
		t.Errorf("got %v at %v", remotes, addrOf)
	}
}
