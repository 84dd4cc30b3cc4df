// Package device runs copies on NVIDIA GPUs, manages their memory and tracks their health. It calls the driver
// through package cuda, and NVML through package nvml.
//
// A CUDA context is current on one OS thread, and any driver call may block. Each [Device] therefore has a worker: a
// goroutine on its own thread that queues and polls all copies. Slower calls, such as allocations, run on other
// goroutines. A sticky error leaves the context permanently unusable. In this package, to pin is to page-lock.
//
//   - driver.go loads the driver and describes the GPUs, and device.go opens and closes one.
//   - A batch (batch.go) passes through the inbox (inbox.go) to the worker (worker.go), which makes the driver
//     calls (issue.go) and polls for their completion (backoff.go).
//   - context.go runs driver calls outside the worker, and capture.go keeps them out of graph captures.
//   - memory.go and slab.go allocate and pin memory, and ipc.go shares it with other processes and GPUs.
//   - stream.go waits for the application's streams, and hold.go makes those streams wait for us.
//   - health.go holds what the watchdog reads.
package device

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/cuda"
	"github.com/sluice/sluice/internal/gpu/nvml"
)

const defaultLibrary = "libcuda.so.1"

// processSalt distinguishes this process's driver from one that another process has loaded at the same address. It
// comes from the kernel, because Go's own generator starts alike in all the processes that one parent forks.
var processSalt = func() uint64 {
	var random [8]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return binary.LittleEndian.Uint64(random[:])
}()

// A Driver is a loaded and initialized CUDA driver. It needs no closing: CUDA
// cannot be uninitialized, so the library stays loaded until the process ends.
type Driver struct {
	cuda    cuda.API
	count   int
	uuids   []string
	sensors Sensors
}

// Open loads and initializes the driver at the path library, or libcuda.so.1 if that is empty. If sensors is nil,
// it uses NVML. Its error says why there is no GPU. A process may open several Drivers, on the same library or on
// different ones.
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
		return nil, fmt.Errorf("%w: %s", errUnavailable, unavailableReasons[cuda.CodeNoDevice])
	}
	if sensors == nil {
		sensors = nvml.Open
	}
	uuids := make([]string, count)
	for ordinal := range uuids {
		// If a GPU cannot be described, its first use reports the error.
		info, _ := cu.Describe(ordinal)
		uuids[ordinal] = cmp.Or(info.UUID, fmt.Sprint("unknown-", ordinal))
	}
	return &Driver{cuda: cu, count: count, uuids: uuids, sensors: sensors}, nil
}

// Count returns the number of GPUs that this process can see: at least one.
func (d *Driver) Count() int { return d.count }

// UUIDs identifies the GPUs, by ordinal. Unlike ordinals, they are the same in all processes.
func (d *Driver) UUIDs() []string { return slices.Clone(d.uuids) }

// Describe returns the properties of a GPU, without creating a context on it.
func (d *Driver) Describe(ordinal int) (gpu.Info, error) {
	own, err := d.cuda.Describe(ordinal)
	version, versionErr := d.cuda.Version()
	if err := cmp.Or(err, versionErr); err != nil {
		return gpu.Info{}, withOrdinal(ordinal, err)
	}
	info := gpu.Info{
		Ordinal: ordinal, Name: own.Name, UUID: own.UUID, PCI: strings.ToLower(own.Bus), MemoryBytes: own.Bytes,
		Peers: []int{}, NVLinks: -1, CUDAVersion: fmt.Sprintf("%d.%d", version/1000, version%1000/10),
	}
	info.NUMANode = numaNode(info.PCI)
	for peer := range d.count {
		// A GPU that cannot be described is left out of the peers.
		if other, err := d.cuda.Describe(peer); err == nil && peer != ordinal {
			if can, _ := d.cuda.CanAccessPeer(own.ID, other.ID); can {
				info.Peers = append(info.Peers, peer)
			}
		}
	}
	sensor, unwatched := d.sensors(own.UUID)
	if unwatched != nil {
		info.Unwatched = unwatched.Error()
	}
	if sensor != nil {
		defer sensor.Close()
		info.NVLinks = sensor.NVLinks()
	}
	return info, nil
}

// Addresses returns each GPU's PCI address, or "" if the driver does not give it. It is cheaper than Describe,
// because it neither calls NVML nor queries pairs of GPUs.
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
