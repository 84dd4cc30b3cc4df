// Package ucx carries bytes over UCX, and so over InfiniBand, RoCE and UCX's other networks. It loads UCX at run time.
// context.go, worker.go and shim.h wrap UCX's C interface, and start.go and settings.go configure it.
//
//  1. Two ranks authenticate on a socket. Only then do they exchange their UCX addresses, and random tokens that their
//     messages must carry (open.go). If no message gets through, they soon try another network (routes.go).
//  2. Bytes are sent as active messages, from registered buffers (outbox.go).
//  3. They arrive in a ring at the receiver, for which the sender has credit (inbox.go).
//  4. Long contiguous runs go by RDMA writes between memory registrations, if the NIC supports them (put.go).
//  5. The registered memory may be a GPU's, if the NIC can reach it directly (gpudirect.go).
//  6. Copies that are staged into a GPU have a second stream of messages over the same endpoint (bulk.go).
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
	// Endpoint makes the streams on which connections are set up. The transport closes it, even if New fails.
	Endpoint transport.Endpoint
	Bell     transport.Bell
	Ranks    int
	// Automatic is set if UCX was selected because the host has an RDMA device, and not by the user. UCX is then not
	// loaded until a connection needs it, and does not use its own TCP transport.
	Automatic bool
	// HasFallback is set if another network can be tried when UCX fails. Open then does not wait for UCX's own timeout.
	HasFallback bool
	// Ports limits the ports on which UCX's TCP transport listens.
	Ports transport.Ports
}

// Info describes the UCX of this process.
type Info struct {
	Version string
	// Devices are the pairs of transport and device that it may use, as "rc_mlx5/mlx5_0:1".
	Devices []string
	// NoGPUDirect is why this UCX cannot use a GPU's memory, or nil if it can.
	NoGPUDirect error
}

// RDMAPorts returns the host's active RDMA ports, as "mlx5_0:1". It loads nothing.
func RDMAPorts() []string { return activePorts("/sys/class/infiniband", "/dev/infiniband") }

func activePorts(class, devices string) (ports []string) {
	// A container shows the host's devices in /sys, even if it has been given none of them.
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
