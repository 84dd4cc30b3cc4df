// Package ucx carries bytes over UCX, which it loads at run time, and so over
// InfiniBand, RoCE and whatever else UCX drives.
//
//  1. Two ranks prove the job's secret on a socket. Only then do they learn each
//     other's UCX address, and a random token that their messages must bear (open.go).
//     If no message gets through, they soon turn to another network (routes.go).
//  2. Bytes leave as active messages, from registered buffers (outbox.go).
//  3. They land in a ring of the receiver, which the sender has credit for (inbox.go).
//  4. Large runs go by remote writes between registered memories, if the NIC has them (put.go).
//  5. Those may be a GPU's, where the NIC itself can reach it (gpudirect.go).
package ucx

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/net/transport"
)

// Config describes a transport.
type Config struct {
	// Endpoint makes the streams that connections are agreed on. The transport
	// closes it, also if New fails.
	Endpoint transport.Endpoint
	Bell     transport.Bell
	Ranks    int
	// Automatic is set if UCX was chosen for an RDMA device's sake. It is then not
	// loaded until a connection needs it, and leaves TCP to our own transport.
	Automatic bool
	// HasFallback is set if a peer that UCX cannot reach is tried over another network.
	// Open then does not wait for UCX's own timeout.
	HasFallback bool
	// Ports confines the listeners of UCX's TCP transport.
	Ports transport.Ports
}

// Info describes the UCX of this process.
type Info struct {
	Version string
	// Devices are the pairs of transport and device that it may use, as "rc_mlx5/mlx5_0:1".
	Devices []string
	// NoGPUDirect says why it cannot be handed a GPU's memory, unless it can.
	NoGPUDirect error
}

// RDMAPorts returns the machine's active RDMA ports, as "mlx5_0:1". It loads nothing.
func RDMAPorts() []string { return activePorts("/sys/class/infiniband", "/dev/infiniband") }

func activePorts(class, devices string) (ports []string) {
	// A container shows the host's class even if it has been given no device.
	if verbs, _ := filepath.Glob(filepath.Join(devices, "uverbs*")); len(verbs) == 0 {
		return nil
	}
	states, _ := filepath.Glob(filepath.Join(class, "*", "ports", "*", "state"))
	for _, path := range states {
		if state, _ := os.ReadFile(path); slices.Contains(strings.Fields(string(state)), "ACTIVE") {
			port := filepath.Dir(path)
			ports = append(ports, filepath.Base(filepath.Dir(filepath.Dir(port)))+":"+filepath.Base(port))
		}
	}
	return ports
}
