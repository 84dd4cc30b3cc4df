package topology

import (
	"path/filepath"
	"slices"
	"strings"
)

// A Distance is what lies between two PCI devices.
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

// A place is a device's path down from its host bridge, and its NUMA node or -1.
type place struct {
	path []string
	numa int
}

// placeOf follows a link into sysfs's tree of devices.
func placeOf(link string) place {
	dir, err := filepath.EvalSymlinks(link)
	steps := strings.Split(dir, "/")
	bridge := slices.IndexFunc(steps, func(step string) bool { return strings.HasPrefix(step, "pci") && strings.Contains(step, ":") })
	if err != nil || bridge < 0 {
		return place{numa: -1}
	}
	p := place{path: steps[bridge:], numa: readNumber(filepath.Join(dir, "numa_node"))}
	if p.numa < 0 {
		// A virtio interface lies one level below its PCI device.
		p.numa = readNumber(filepath.Join(dir, "../numa_node"))
	}
	return p
}

// compare also returns how many steps of their paths two places share.
func (p place) compare(q place) (d Distance, shared int) {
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

// Pair returns, for each GPU, the nearest of the chosen addresses. GPUs are given by their
// PCI addresses. It never trades speed for nearness, so an interface slower than the first
// does not count. Interfaces that are equally near are shared out.
func (m Machine) Pair(gpus []string, chosen []Address) []Pairing {
	pairings := make([]Pairing, len(gpus))
	users := map[string]int{}
	for i, pci := range gpus {
		gpu := placeOf(filepath.Join(m.sysfs, "bus/pci/devices", pci))
		best, bestShared := &pairings[i], 0
		for n, a := range chosen {
			d, shared := gpu.compare(a.device)
			nearer := d < best.Distance || d == best.Distance && shared > bestShared
			idler := d == best.Distance && d != Unknown && shared == bestShared && users[a.Interface] < users[best.Interface]
			if n == 0 || a.Mbps >= chosen[0].Mbps && (nearer || idler) {
				*best, bestShared = Pairing{Address: a, Distance: d}, shared
			}
		}
		users[best.Interface]++
	}
	return pairings
}
