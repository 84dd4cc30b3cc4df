package topology

import (
	"path/filepath"
	"slices"
	"strings"
)

// A Distance says how closely two PCI devices are connected.
type Distance uint8

// The distances, nearest first.
const (
	SameSwitch Distance = iota
	SameHostBridge
	SameNUMANode
	Unknown
	OtherNUMANode
)

func (d Distance) String() string {
	return [...]string{"same PCIe switch", "same host bridge", "same NUMA node", "distance unknown", "another NUMA node"}[d]
}

// A location is a device's path down from its host bridge, and its NUMA node, which is -1 if unknown.
type location struct {
	path []string
	numa int
}

// locationOf returns the location of the device that a symbolic link in sysfs points to.
func locationOf(link string) location {
	dir, err := filepath.EvalSymlinks(link)
	steps := strings.Split(dir, "/")
	bridge := slices.IndexFunc(steps, func(step string) bool { return strings.HasPrefix(step, "pci") && strings.Contains(step, ":") })
	if err != nil || bridge < 0 {
		return location{numa: -1}
	}
	p := location{path: steps[bridge:], numa: readNumber(filepath.Join(dir, "numa_node"))}
	if p.numa < 0 {
		// A virtio interface lies one level below its PCI device.
		p.numa = readNumber(filepath.Join(dir, "../numa_node"))
	}
	return p
}

// compare returns the distance between two locations, and the length of the common start of their paths.
func (p location) compare(q location) (d Distance, shared int) {
	for shared < min(len(p.path), len(q.path)) && p.path[shared] == q.path[shared] {
		shared++
	}
	switch {
	case shared > 1:
		return SameSwitch, shared
	case shared == 1:
		return SameHostBridge, shared
	case p.numa < 0 || q.numa < 0:
		return Unknown, 0
	case p.numa == q.numa:
		return SameNUMANode, 0
	}
	return OtherNUMANode, 0
}

// A Pairing is the address that the ranks on a GPU prefer.
type Pairing struct {
	Address
	Distance Distance
}

// Pair returns the nearest of the chosen addresses for each GPU, which is given by its PCI address. It never prefers a
// near interface to a fast one, so it skips those that are slower than chosen[0]. It spreads the GPUs over interfaces
// that are equally near.
func (h Host) Pair(gpus []string, chosen []Address) []Pairing {
	pairings := make([]Pairing, len(gpus))
	users := map[string]int{}
	for i, pci := range gpus {
		gpu := locationOf(filepath.Join(h.sysfs, "bus/pci/devices", pci))
		best, bestShared := &pairings[i], 0
		for n, a := range chosen {
			d, shared := gpu.compare(a.device)
			nearer := d < best.Distance || d == best.Distance && shared > bestShared
			lessUsed := d == best.Distance && d != Unknown && shared == bestShared && users[a.Interface] < users[best.Interface]
			if n == 0 || a.Mbps >= chosen[0].Mbps && (nearer || lessUsed) {
				*best, bestShared = Pairing{Address: a, Distance: d}, shared
			}
		}
		users[best.Interface]++
	}
	return pairings
}
