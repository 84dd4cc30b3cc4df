// Package gpu defines the values that an application exchanges with its own CUDA code: a [Pointer] and a [Stream].
// An [Info] describes a GPU. The package needs neither cgo nor a CUDA toolkit.
package gpu

import "unsafe"

// An Info describes a GPU.
type Info struct {
	// Ordinal is the GPU's CUDA device number in this process.
	Ordinal int `json:"ordinal"`
	// Name is the GPU's model, and UUID is its identifier as nvidia-smi prints it.
	Name string `json:"name"`
	UUID string `json:"uuid"`
	// PCI is its PCI address, as in "0000:3b:00.0". NUMANode is -1 if unknown.
	PCI      string `json:"pci"`
	NUMANode int    `json:"numa_node"`
	// MemoryBytes is the size of its memory.
	MemoryBytes int64 `json:"memory_bytes"`
	// Peers are the ordinals of the GPUs whose memory it can access directly.
	Peers []int `json:"peers"`
	// NVLinks is the number of its active NVLinks, or -1 if unknown.
	NVLinks int `json:"nvlinks"`
	// CUDAVersion is the newest CUDA version that the driver supports, as in "12.4".
	CUDAVersion string `json:"cuda_version"`
	// Unwatched says which parts of the GPU's health Sluice cannot monitor, and why. It is empty if NVML provides
	// everything that Sluice needs.
	Unwatched string `json:"unwatched,omitempty"`
}

// A Pointer is an address in CUDA's unified address space, on a GPU or on the
// host. The host cannot read or write through one that points to a GPU.
type Pointer uint64

// HostPointer returns the address of b's first byte. A Pointer does not keep memory alive, so the caller must do
// that. b must not be on a goroutine's stack, because stacks move.
func HostPointer(b []byte) Pointer {
	return Pointer(uintptr(unsafe.Pointer(unsafe.SliceData(b))))
}

// A Stream is a CUstream, which is also a cudaStream_t, of a GPU's primary context. The
// zero Stream is the legacy default stream.
type Stream uintptr
