// Package cuda loads the CUDA driver API at run time.
package cuda

import (
	"github.com/sluice/sluice/gpu"
)

// A Handle is a CUcontext, a CUstream or a CUevent. None that the driver makes is 0.
type Handle uintptr

// An IPCHandle is a CUipcMemHandle.
type IPCHandle = [64]byte

// A CaptureMode is a CUstreamCaptureMode.
type CaptureMode int

// RDMAInfo is what a GPU does with the RDMA writes to its memory.
type RDMAInfo struct {
	Supported, CanFlush bool
	// Ordered is set if kernels see the writes with no flush.
	Ordered bool
}

// DeviceInfo describes a GPU.
type DeviceInfo struct {
	ID                   int // The CUdevice.
	Name, UUID, Bus      string
	Bytes, MaxPitchBytes int64
}

// Rows are one end of a strided copy.
type Rows struct {
	Start gpu.Pointer
	// Pitch is the bytes from one row to the next, and Height the rows from one slice to the next.
	Pitch, Height int64
	OnHost        bool
}

// API is the part of the driver API that we use. It is an interface only so
// that the rest of the package builds without cgo.
//
// Any method may block. Errors are of type *callError. From popContext down,
// methods need a current context.
type API interface {
	// identity is the same for all that have loaded one library in this process.
	Identity() uintptr
	Init() error
	Version() (int, error)
	DeviceCount() (int, error)
	Describe(ordinal int) (DeviceInfo, error)
	CanAccessPeer(device, peer int) (bool, error)
	// describeRDMA and flushRDMA are about the kernels of the GPU itself, or else of all GPUs.
	DescribeRDMA(device int, allGPUs bool) (RDMAInfo, error)

	// These two are for the calling thread.
	RelaxCapture() (before CaptureMode, err error)
	RestoreCapture(before CaptureMode) error

	RetainContext(device int) (Handle, error)
	ReleaseContext(device int) error
	PushContext(context Handle) error // For the calling thread.
	PopContext() error
	EnablePeerAccess(peerContext Handle) error

	CreateStream(urgent bool) (Handle, error)
	DestroyStream(stream Handle) error
	Synchronize(stream Handle) error
	IsCapturing(stream Handle) (bool, error)
	DiscardCapture(stream Handle) error
	FlushRDMA(allGPUs bool) error

	CreateEvent() (Handle, error)
	DestroyEvent(event Handle) error
	RecordEvent(event, stream Handle) error
	QueryEvent(event Handle) (reached bool, err error)

	Alloc(bytes int64) (gpu.Pointer, error)
	Free(p gpu.Pointer) error
	MemoryInfo() (freeBytes, totalBytes int64, err error)
	// locate finds the allocation around p. The ordinal is -1 if it is the host's.
	Locate(p gpu.Pointer) (ordinal int, base gpu.Pointer, bytes int64, err error)
	Pin(host gpu.Pointer, bytes int64, mapped bool) error
	Unpin(host gpu.Pointer) error
	MappedPointer(host gpu.Pointer) (gpu.Pointer, error)

	GetIPCHandle(base gpu.Pointer) (IPCHandle, error)
	OpenIPCHandle(h IPCHandle) (gpu.Pointer, error)
	CloseIPCHandle(base gpu.Pointer) error

	// These only queue their work on stream.
	WaitValue(stream Handle, word gpu.Pointer, value uint32) error
	Memset(dst gpu.Pointer, pitch int64, value uint32, unit uint8, width, rows int64, stream Handle) error
	CopyHtoD(dst, src gpu.Pointer, bytes int64, stream Handle) error
	CopyDtoH(dst, src gpu.Pointer, bytes int64, stream Handle) error
	CopyDtoD(dst, src gpu.Pointer, bytes int64, stream Handle) error
	Copy(dst, src gpu.Pointer, bytes int64, stream Handle) error
	CopyRows(dst, src Rows, width, rows, slices int64, stream Handle) error
}
