package device

import (
	"os"
	"strconv"
	"strings"
)

// Addresses returns each GPU's PCI address, or "" where the driver will not say. Unlike
// Describe it asks nothing of NVML or of pairs of GPUs.
func (d *Driver) Addresses() []string {
	addresses := make([]string, d.count)
	for ordinal := range addresses {
		if info, err := d.cuda.Describe(ordinal); err == nil {
			addresses[ordinal] = strings.ToLower(info.Bus)
		}
	}
	return addresses
}

func numaNode(pci string) int {
	text, _ := os.ReadFile("/sys/bus/pci/devices/" + pci + "/numa_node") // Without it, the node is unknown.
	if node, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		return node
	}
	return -1
}
