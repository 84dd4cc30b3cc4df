// Package membership knows the ranks of a job: where each one runs, how to reach it, and which
// cores and GPUs it shares with others.
//
// At start-up each rank describes itself in a [Member], and the rendezvous gives every rank all
// of them. The resulting [Table] never changes. All ranks hold the same table, so they agree on
// what they derive from it without sending a message.
package membership

import (
	"os"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/net/transport"
)

// A Member is what one rank tells all the others at start-up. Every rank holds every
// Member, so it must stay small.
type Member struct {
	// Version is that of the wire protocol. It is the first field in every release.
	Version uint32
	// Incarnation is random and never 0. It tells this process from others that had its rank.
	Incarnation uint32
	// BootID is the same for ranks that run under one kernel, and so share its cores and GPUs.
	// Node tells apart the hosts that "sluice run -nodes" pretends to have under one kernel.
	BootID, Node string
	Container    Container
	Cores        Cores
	GPUs         GPURequest

	// IPs are the addresses on which it listens, joined with commas. NearestIP has, for each
	// GPU that it sees, the index of the one nearest that GPU. It is empty if there is only one.
	IPs       string
	NearestIP []uint8
	// Addrs has an address for each network that the rank uses.
	Addrs [transport.Networks]string
	TLS   bool
	// Mappable is set if the ranks of its host may map its memory, which they find by Memory.
	Mappable bool
	Memory   memfd.Address
	Contact  Contact
}

// A Contact is how the watchdog reaches a rank, and how a report names it.
type Contact struct {
	Addr, Host string
	// SlurmNode is the name by which Slurm knows the host, or "" outside Slurm. It may differ
	// from Host, and is the only name that --exclude takes.
	SlurmNode string
	PID       int
	Process   proc.Identity
}

// OwnContact describes this process, whose watchdog listens at addr.
func OwnContact(addr string) Contact {
	host, _ := os.Hostname()
	return Contact{Addr: addr, Host: host, SlurmNode: os.Getenv("SLURMD_NODENAME"), PID: os.Getpid(), Process: proc.Self()}
}

// A Container names a process's namespaces. Shared-memory rings are offered on a socket, which
// needs the same network namespace. Memory is found through /proc, which needs the same PIDs.
type Container struct{ Network, Processes string }

// OwnContainer describes this process.
func OwnContainer() Container {
	network, _ := os.Readlink("/proc/self/ns/net")
	processes, _ := os.Readlink("/proc/self/ns/pid")
	return Container{network, processes}
}

type hostID struct{ bootID, node string }

func (m *Member) host() hostID { return hostID{m.BootID, m.Node} }

// Reaches reports whether two ranks can talk over a network.
func (m *Member) Reaches(other *Member, network transport.Network) bool {
	if m.Addrs[network] == "" || other.Addrs[network] == "" {
		return false
	}
	return network != transport.SHM || m.host() == other.host() && m.Container.Network == other.Container.Network
}
