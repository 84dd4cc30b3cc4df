// Package gpu drives NVIDIA GPUs through the CUDA driver API, and watches them
// through NVML.
//
// Applications use [Pointer], [HostPointer], [Stream] and [Info]. Every other name is
// wiring for package runtime, and may change in any release. It does nothing without
// [Open], which an application cannot call.
//
// The libraries are loaded at run time, so building needs no CUDA toolkit and a
// program still starts on a machine without a GPU. Without cgo the package
// builds too, and [Open] says that this is why there is no GPU.
//
// A CUDA context is current on one OS thread, and any driver call may block.
// Each [Device] therefore has a goroutine on a thread of its own that queues and
// polls all copies. Slower calls, such as allocations, get other goroutines.
package gpu

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/wiring"
)

const defaultLibrary = "libcuda.so.1"

// processSalt tells this process's drivers from those at the same address in others.
var processSalt = rand.Uint64()

// A Driver is a loaded and initialized CUDA driver. It needs no closing: CUDA
// cannot be uninitialized, so the library stays loaded until the process ends.
type Driver struct {
	cuda    cuda
	count   int
	uuids   []string
	sensors Sensors
}

// Open loads library, or libcuda.so.1 if that is empty, and initializes it.
// Nil sensors are NVML's. Its errors say why there is no GPU. Several Drivers may be
// open in one process, on one library or on different ones.
func Open(_ wiring.Token, library string, sensors Sensors) (*Driver, error) {
	cu, err := load(cmp.Or(library, defaultLibrary))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnavailable, err)
	}
	if err := cu.initialize(); err != nil {
		return nil, unavailable(err)
	}
	count, err := cu.deviceCount()
	if err != nil {
		return nil, unavailable(err)
	}
	if count == 0 {
		return nil, fmt.Errorf("%w: %s", errUnavailable, reasons[codeNoDevice])
	}
	if sensors == nil {
		sensors = openNVML
	}
	uuids := make([]string, count)
	for ordinal := range uuids {
		// A GPU that cannot be described gives its error when it is used.
		info, _ := cu.describe(ordinal)
		uuids[ordinal] = cmp.Or(info.uuid, fmt.Sprint("unknown-", ordinal))
	}
	return &Driver{cuda: cu, count: count, uuids: uuids, sensors: sensors}, nil
}

// Count returns the number of GPUs that this process can see: at least one.
func (d *Driver) Count() int { return d.count }

// UUIDs identifies the GPUs, by ordinal. Unlike ordinals, they are the same in all processes.
func (d *Driver) UUIDs() []string { return slices.Clone(d.uuids) }

// An Info describes a GPU.
type Info struct {
	// Ordinal is its CUDA device number in this process.
	Ordinal int `json:"ordinal"`
	// Name is its model, and UUID is as nvidia-smi prints it.
	Name string `json:"name"`
	UUID string `json:"uuid"`
	// PCI is its address, as in "0000:3b:00.0", and NUMANode is -1 if unknown.
	PCI      string `json:"pci"`
	NUMANode int    `json:"numa_node"`
	// MemoryBytes is the size of its memory.
	MemoryBytes int64 `json:"memory_bytes"`
	// Peers are the ordinals of the GPUs whose memory it can access directly.
	Peers []int `json:"peers"`
	// NVLinks counts its active links, or is -1 if unknown.
	NVLinks int `json:"nvlinks"`
	// CUDAVersion is the newest that the driver supports, as in "12.4".
	CUDAVersion string `json:"cuda_version"`
	// Unwatched says what of its health cannot be watched, and why. It is empty if
	// NVML gives all that Sluice asks of it.
	Unwatched string `json:"unwatched,omitempty"`
}

// Describe makes no context on the GPU.
func (d *Driver) Describe(ordinal int) (Info, error) {
	own, err := d.cuda.describe(ordinal)
	version, versionErr := d.cuda.version()
	if err = cmp.Or(err, versionErr); err != nil {
		return Info{}, onDevice(ordinal, err)
	}
	info := Info{
		Ordinal: ordinal, Name: own.name, UUID: own.uuid, PCI: strings.ToLower(own.bus), MemoryBytes: own.bytes,
		Peers: []int{}, NVLinks: -1, CUDAVersion: fmt.Sprintf("%d.%d", version/1000, version%1000/10),
	}
	info.NUMANode = numaNode(info.PCI)
	for peer := range d.count {
		// A GPU that cannot be asked about cannot be reached either.
		if other, err := d.cuda.describe(peer); err == nil && peer != ordinal {
			if can, _ := d.cuda.canReach(own.id, other.id); can {
				info.Peers = append(info.Peers, peer)
			}
		}
	}
	sensor, lack := d.sensors(own.uuid)
	if lack != nil {
		info.Unwatched = lack.Error()
	}
	if sensor != nil {
		defer sensor.Close()
		info.NVLinks = sensor.NVLinks()
	}
	return info, nil
}
