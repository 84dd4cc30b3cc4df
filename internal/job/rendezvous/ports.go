package rendezvous

import (
	"hash/crc32"

	"github.com/sluice/sluice/internal/net/transport"
)

// Rank 0 of a plain srun, or of torchrun, listens on one of stepPorts ports that are hashed from the name of
// the step or job. The range lies below the ports that Linux and Kubernetes assign.
const (
	lowestPort, portRange = 20000, 10000
	stepPorts             = 4
)

// rootPorts are the ports at which the other ranks look for rank 0. It listens on the first that is free.
type rootPorts struct {
	candidates []int
	// named is set if the user chose the port.
	named bool
}

func portsOf(step string) *rootPorts {
	ports := make([]int, stepPorts)
	for i := range ports {
		ports[i] = lowestPort + (int(crc32.ChecksumIEEE([]byte(step))%portRange)+i)%portRange
	}
	return &rootPorts{candidates: ports}
}

// Confine sets j.Ports, and must be called before the rank listens anywhere. It reserves the ports of the
// rendezvous, because the ranks on rank 0's host open their own listeners first and could take them.
func (j *Job) Confine(ports transport.Ports) {
	j.Ports = ports
	if !ports.Confined() || j.root == nil {
		return
	}
	if !j.root.named {
		// Listeners fill a range from the bottom, so other jobs are least likely to hold its top.
		// At most a quarter of a small range is set aside.
		j.root.candidates = make([]int, min(stepPorts, max((ports.High-ports.Low+1)/4, 1)))
		for i := range j.root.candidates {
			j.root.candidates[i] = ports.High - i
		}
	}
	j.Ports.Reserved = j.root.candidates
}
