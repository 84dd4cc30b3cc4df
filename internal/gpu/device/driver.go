// Package device drives NVIDIA GPUs through the CUDA driver API, and watches them
// through NVML.
//
// The libraries are loaded at run time, so building needs no CUDA toolkit and a
// program still starts on a machine without a GPU. Without cgo the package
// builds too, and [Open] says that this is why there is no GPU.
//
// A CUDA context is current on one OS thread, and any driver call may block.
// Each [Device] therefore has a goroutine on a thread of its own that queues and
// polls all copies. Slower calls, such as allocations, get other goroutines.
package device

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/cuda"
	"github.com/sluice/sluice/internal/gpu/nvml"
)

const defaultLibrary = "libcuda.so.1"

// processSalt tells this process's drivers from those at the same address in others.
var processSalt = rand.Uint64()

// A Driver is a loaded and initialized CUDA driver. It needs no closing: CUDA
// cannot be uninitialized, so the library stays loaded until the process ends.
type Driver struct {
	cuda    cuda.API
	count   int
	uuids   []string
	sensors Sensors
}

// Open loads library, or libcuda.so.1 if that is empty, and initializes it.
// Nil sensors are NVML's. Its errors say why there is no GPU. Several Drivers may be
// open in one process, on one library or on different ones.
func Open(library string, sensors Sensors) (*Driver, error) {
	cu, err := cuda.Load(cmp.Or(library, defaultLibrary))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnavailable, err)
	}
	if err := cu.Init(); err != nil {
		return nil, unavailable(err)
	}
	count, err := cu.DeviceCount()
	if err != nil {
		return nil, unavailable(err)
	}
	if count == 0 {
		return nil, fmt.Errorf("%w: %s", errUnavailable, reasons[cuda.CodeNoDevice])
	}
	if sensors == nil {
		sensors = nvml.Open
	}
	uuids := make([]string, count)
	for ordinal := range uuids {
		// A GPU that cannot be described gives its error when it is used.
		info, _ := cu.Describe(ordinal)
		uuids[ordinal] = cmp.Or(info.UUID, fmt.Sprint("unknown-", ordinal))
	}
	return &Driver{cuda: cu, count: count, uuids: uuids, sensors: sensors}, nil
}

// Count returns the number of GPUs that this process can see: at least one.
func (d *Driver) Count() int { return d.count }

// UUIDs identifies the GPUs, by ordinal. Unlike ordinals, they are the same in all processes.
func (d *Driver) UUIDs() []string { return slices.Clone(d.uuids) }

// Describe makes no context on the GPU.
func (d *Driver) Describe(ordinal int) (gpu.Info, error) {
	own, err := d.cuda.Describe(ordinal)
	version, versionErr := d.cuda.Version()
	if err = cmp.Or(err, versionErr); err != nil {
		return gpu.Info{}, onDevice(ordinal, err)
	}
	info := gpu.Info{
		Ordinal: ordinal, Name: own.Name, UUID: own.UUID, PCI: strings.ToLower(own.Bus), MemoryBytes: own.Bytes,
		Peers: []int{}, NVLinks: -1, CUDAVersion: fmt.Sprintf("%d.%d", version/1000, version%1000/10),
	}
	info.NUMANode = numaNode(info.PCI)
	for peer := range d.count {
		// A GPU that cannot be asked about cannot be reached either.
		if other, err := d.cuda.Describe(peer); err == nil && peer != ordinal {
			if can, _ := d.cuda.CanAccessPeer(own.ID, other.ID); can {
				info.Peers = append(info.Peers, peer)
			}
		}
	}
	sensor, lack := d.sensors(own.UUID)
	if lack != nil {
		info.Unwatched = lack.Error()
	}
	if sensor != nil {
		defer sensor.Close()
		info.NVLinks = sensor.NVLinks()
	}
	return info, nil
}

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
