package gpu

import "unsafe"

// A Pointer is an address in CUDA's unified address space, on a GPU or on the
// host. The host cannot read or write through one that points to a GPU.
type Pointer uint64

// HostPointer returns the address of b's first byte. A Pointer does not keep
// memory alive, so its owner must, and b must not lie on a stack, which may move.
func HostPointer(b []byte) Pointer {
	return Pointer(uintptr(unsafe.Pointer(unsafe.SliceData(b))))
}
