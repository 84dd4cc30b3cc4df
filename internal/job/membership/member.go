// Package membership describes the ranks of a job: where each one runs, how to reach it, and which cores and GPUs it
// shares with others.
//
// At start-up each rank describes itself in a [Member], and the rendezvous gives every rank all of them. The resulting
// [Table] never changes. All ranks hold the same table, so they need no message to agree on what they derive from it,
// such as how to divide the cores (cores.go) and the GPUs (gpus.go). paths.go finds the ways to a peer on another host.
package membership

import (
	"os"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/job/topology"
	"github.com/sluice/sluice/internal/net/transport"
)

// A Member is the description that one rank sends to all the others at start-up. Every rank holds every Member, so it
// must stay small.
type Member struct {
	// Version is the version of the wire protocol. It is the first field in every release.
	Version uint32
	// Incarnation is random and never 0. It distinguishes this process from others that have had the same rank.
	Incarnation uint32
	// BootID is the same for ranks that run under one kernel, and so share its cores and GPUs. Node distinguishes the
	// hosts that "sluice run -nodes" simulates under one kernel.
	BootID, Node string
	Container    Container
	Cores        Cores
	GPUs         GPURequest

	// IPs are the addresses on which the rank listens, joined with commas, and NICs describes the interface of each. For
	// each GPU that the rank sees, NearestIP has the index in IPs of the nearest address. NearestIP is empty if there is
	// only one address.
	IPs       string
	NICs      []topology.NIC
	NearestIP []uint8
	// Addrs has an address for each network that the rank uses.
	Addrs [transport.Networks]string
	TLS   bool
	// Mappable is set if the ranks of its host may map this rank's host memory. Memory says where to find it.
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

// A Container names a process's namespaces. A link over shared memory is set up through a Unix socket, which needs the
// same network namespace. Mapped memory is opened through /proc, which needs the same PID namespace.
type Container struct{ Network, Processes string }

// OwnContainer describes this process.
func OwnContainer() Container {
	network, _ := os.Readlink("/proc/self/ns/net")
	processes, _ := os.Readlink("/proc/self/ns/pid")
	return Container{network, processes}
}

type hostID struct{ bootID, node string }

func (m *Member) host() hostID { return hostID{m.BootID, m.Node} }

func (m *Member) sharesNetworkNamespace(other *Member) bool {
	return m.BootID == other.BootID && m.Container.Network == other.Container.Network
}

// Reaches reports whether two ranks can talk over a network.
func (m *Member) Reaches(other *Member, network transport.Network) bool {
	if m.Addrs[network] == "" || other.Addrs[network] == "" {
		return false
	}
	return network != transport.SHM || m.host() == other.host() && m.Container.Network == other.Container.Network
}
