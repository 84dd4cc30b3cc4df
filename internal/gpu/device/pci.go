package device

import (
	"os"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/base/wiring"
)

// Addresses returns each GPU's PCI address, or "" where the driver will not say. Unlike
// Describe it asks nothing of NVML or of pairs of GPUs.
func (d *Driver) Addresses(wiring.Token) []string {
	addresses := make([]string, d.count)
	for ordinal := range addresses {
		if info, err := d.cuda.describe(ordinal); err == nil {
			addresses[ordinal] = strings.ToLower(info.bus)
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
