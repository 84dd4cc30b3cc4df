package rendezvous

import (
	"hash/crc32"

	"github.com/sluice/sluice/internal/net/transport"
)

// Rank 0 of a plain srun, or of torchrun, takes one of stepPorts ports, which follow from the step's
// or the job's name. They lie below those that Linux and Kubernetes give out.
const (
	lowestPort, portRange = 20000, 10000
	stepPorts             = 4
)

// rootPorts are where the other ranks look for rank 0, which listens on the first that is free.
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

// Confine sets j.Ports, and must come before anything listens. The ports at which the ranks
// will meet are reserved, because the ranks of rank 0's host open their own listeners first.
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
