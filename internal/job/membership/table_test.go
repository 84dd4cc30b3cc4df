package membership

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/net/transport"
)

func TestSlurmNodeThatWasInheritedIsDropped(t *testing.T) {
	var r Table
	for _, rank := range [][2]string{{"a", "batch"}, {"b", "batch"}, {"c", "gpu3"}, {"c", "gpu3"}, {"a", "batch"}} {
		r.Members = append(r.Members, Member{BootID: rank[0], Contact: Contact{SlurmNode: rank[1]}})
	}
	var got []string
	for _, contact := range r.Contacts() {
		got = append(got, contact.SlurmNode)
	}
	if want := []string{"", "", "gpu3", "gpu3", ""}; !slices.Equal(got, want) {
		t.Errorf("the ranks' nodes are %q, want %q", got, want)
	}
}

func TestRankPrefersTheAddressNearestItsGPU(t *testing.T) {
	const listed = "10.0.0.1:5,10.0.0.11:6,[fd00::1]:7"
	r := Table{Members: make([]Member, 4)}
	for rank := range r.Members {
		c := &r.Members[rank]
		c.IPs, c.NearestIP, c.GPUs = "10.0.0.1,10.0.0.11,fd00::1", []uint8{1, 0, 2}, sees("abc")
		c.Addrs[transport.TCP], c.Contact.Addr = listed, listed
	}
	// The last rank has another host, and chooses its GPU.
	r.Members[3].BootID, r.Members[3].GPUs.gpuIDs = "another", []int{2}
	r.preferNearestIP()
	last := "[fd00::1]:7,10.0.0.1:5,10.0.0.11:6"
	for rank, want := range []string{"10.0.0.11:6,10.0.0.1:5,[fd00::1]:7", listed, last, last} {
		if c := &r.Members[rank]; c.Addrs[transport.TCP] != want || c.Contact.Addr != want {
			t.Errorf("rank %d is at %s and %s, want %s", rank, c.Addrs[transport.TCP], c.Contact.Addr, want)
		}
	}
}

func TestLocalRankCountsOnlyTheRanksOfOneHost(t *testing.T) {
	members := []Member{{BootID: "a"}, {BootID: "b"}, {BootID: "a"}, {BootID: "b"}, {BootID: "b"}}
	for rank, want := range []int{0, 0, 1, 1, 2} {
		if index := (Table{Members: members, Rank: rank}).LocalRank(); index != want {
			t.Errorf("rank %d is number %d, want %d", rank, index, want)
		}
	}
}

func TestOrderByHostKeepsTheGroupsOrderWithinAndBetweenHosts(t *testing.T) {
	// The last rank is on a virtual node of the first one's machine, which counts as another host.
	table := Table{Members: []Member{{BootID: "a"}, {BootID: "b"}, {BootID: "a"}, {BootID: "c"}, {BootID: "b"}, {BootID: "a", Node: "node1"}}}
	for _, c := range []struct{ ranks, want []int }{
		{[]int{0, 1, 2, 3, 4, 5}, []int{0, 2, 1, 4, 3, 5}},
		{[]int{4, 5, 2, 1, 3, 0}, []int{0, 3, 1, 2, 5, 4}},
		{[]int{2, 0, 1, 4}, []int{0, 1, 2, 3}},
		{[]int{3}, []int{0}},
	} {
		if got := table.OrderByHost(c.ranks); !slices.Equal(got, c.want) {
			t.Errorf("the ranks %v have the order %v, want %v", c.ranks, got, c.want)
		}
	}
}
