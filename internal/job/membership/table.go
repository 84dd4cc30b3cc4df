package membership

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/net/transport"
)

// A Table holds the members of a job, indexed by rank. Rank is the rank that holds this copy.
type Table struct {
	Members []Member
	Rank    int
}

// NewTable returns the table of a rank, or an error if that rank cannot communicate with one of the others.
func NewTable(members []Member, rank int) (Table, error) {
	t := Table{members, rank}
	for peer := range members {
		if err := t.checkPeer(peer); err != nil {
			return Table{}, err
		}
	}
	t.preferNearestIP()
	return t, nil
}

func (t Table) checkPeer(peer int) error {
	own, other := t.Own(), &t.Members[peer]
	if peer == t.Rank {
		return nil
	}
	if other.TLS != own.TLS {
		return fmt.Errorf("rank %d has -ll:tls %v and rank %d has %v; give every rank the same", t.Rank, own.TLS, peer, other.TLS)
	}
	if !own.sharesNetworkNamespace(other) {
		for _, pair := range [][2]int{{t.Rank, peer}, {peer, t.Rank}} {
			if m := &t.Members[pair[0]]; m.onLoopbackOnly() {
				return fmt.Errorf("rank %d, on %s, listens only on %s, where rank %d cannot reach it; name another with -ll:interfaces",
					pair[0], m.Contact.Host, m.IPs, pair[1])
			}
		}
	}
	for network := range transport.Networks {
		if t.Reaches(peer, network) {
			return nil
		}
	}
	return fmt.Errorf("ranks %d and %d have no network in common (shm works only within a host); add tcp to -ll:networks", t.Rank, peer)
}

// Own returns this rank's Member.
func (t Table) Own() *Member { return &t.Members[t.Rank] }

// JobID is the same on all ranks, and new for every run.
func (t Table) JobID() string { return fmt.Sprintf("%08x", t.Members[0].Incarnation) }

// Incarnations returns each rank's incarnation.
func (t Table) Incarnations() []uint32 {
	incarnations := make([]uint32, len(t.Members))
	for rank := range t.Members {
		incarnations[rank] = t.Members[rank].Incarnation
	}
	return incarnations
}

// Contacts returns each rank's Contact. A launcher may pass its own environment on to other
// hosts, so a Slurm node name that several hosts claim is left out.
func (t Table) Contacts() []Contact {
	claimedBy, inherited := map[string]string{}, map[string]bool{}
	contacts := make([]Contact, len(t.Members))
	for rank := range t.Members {
		m := &t.Members[rank]
		if bootID, claimed := claimedBy[m.Contact.SlurmNode]; claimed && bootID != m.BootID {
			inherited[m.Contact.SlurmNode] = true
		}
		claimedBy[m.Contact.SlurmNode] = m.BootID
		contacts[rank] = m.Contact
	}
	for rank := range contacts {
		if inherited[contacts[rank].SlurmNode] {
			contacts[rank].SlurmNode = ""
		}
	}
	return contacts
}

// Reaches reports whether this rank can talk to a peer over a network.
func (t Table) Reaches(peer int, network transport.Network) bool {
	return t.Own().Reaches(&t.Members[peer], network)
}

// MayShareMemory reports whether two ranks are on one host, and both allow their memory to be mapped.
func (t Table) MayShareMemory(a, b int) bool {
	first, second := &t.Members[a], &t.Members[b]
	return first.Mappable && second.Mappable && first.host() == second.host()
}

// MemoryOf returns where a peer's host memory is, and whether this rank may map it.
func (t Table) MemoryOf(peer int) (memfd.Address, bool) {
	other := &t.Members[peer]
	return other.Memory, t.MayShareMemory(t.Rank, peer) && other.Container.Processes == t.Own().Container.Processes
}

// LocalRank counts the lower ranks that run under this rank's kernel.
func (t Table) LocalRank() (index int) {
	for rank := range t.Rank {
		if t.Members[rank].BootID == t.Own().BootID {
			index++
		}
	}
	return index
}

// HostNumber returns the number of this rank's host. Hosts count from 0, in the order of their first ranks.
func (t Table) HostNumber() int {
	earlier := map[hostID]bool{}
	for rank := 0; t.Members[rank].host() != t.Own().host(); rank++ {
		earlier[t.Members[rank].host()] = true
	}
	return len(earlier)
}

// FirstOnInterfaces reports whether no lower rank has this rank's host and network namespace.
func (t Table) FirstOnInterfaces() bool {
	own := t.Own()
	return !slices.ContainsFunc(t.Members[:t.Rank], func(m Member) bool { return m.host() == own.host() && m.sharesNetworkNamespace(own) })
}

// OversubscribedOnOneHost reports whether the first of the given ranks shares too few cores with other ranks, and
// reaches all the given ranks through shared memory. Every rank of the job gives the same answer.
func (t Table) OversubscribedOnOneHost(ranks []int) bool {
	first := &t.Members[ranks[0]]
	outOfReach := func(rank int) bool { return !first.Reaches(&t.Members[rank], transport.SHM) }
	return t.CoreShare(ranks[0]).Oversubscribed() && !slices.ContainsFunc(ranks, outOfReach)
}

// OrderByHost returns the indices of some ranks, in an order in which those of each host are adjacent.
func (t Table) OrderByHost(ranks []int) []int {
	order, firstOn := make([]int, len(ranks)), map[hostID]int{}
	for i, rank := range slices.Backward(ranks) {
		order[i], firstOn[t.Members[rank].host()] = i, i
	}
	first := func(i int) int { return firstOn[t.Members[ranks[i]].host()] }
	slices.SortStableFunc(order, func(a, b int) int { return first(a) - first(b) })
	return order
}

// FirstSplitByContainers returns the job's first two ranks that are on one host, but cannot share memory because they
// are in different containers.
func (t Table) FirstSplitByContainers() (lower, higher int, found bool) {
	firstOn := map[hostID]int{}
	for rank := range t.Members {
		m := &t.Members[rank]
		if !m.Mappable {
			continue
		}
		first, known := firstOn[m.host()]
		if !known {
			firstOn[m.host()] = rank
		} else if m.Container != t.Members[first].Container {
			return first, rank, true
		}
	}
	return 0, 0, false
}
