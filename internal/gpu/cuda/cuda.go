// Package cuda binds the part of the CUDA driver API that Sluice uses. It loads the driver at run time, so
// building needs no CUDA toolkit, and a program still starts on a host without a GPU.
//
//   - cuda.go declares the calls, and errors.go their error codes.
//   - library_cgo.go implements the calls. In a build without cgo, [Load] only returns an error.
//   - shim.h loads the library and wraps its functions, which abi.h declares.
package cuda

import "github.com/sluice/sluice/gpu"

// A Handle is a CUcontext, a CUstream or a CUevent. The driver never creates one that is 0.
type Handle uintptr

// An IPCHandle is a CUipcMemHandle.
type IPCHandle = [64]byte

// A CaptureMode is a CUstreamCaptureMode.
type CaptureMode int

// RDMAInfo describes how a GPU handles RDMA writes to its memory.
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

// API is a loaded driver. It is an interface only so that its callers also build without cgo.
//
// Any method may block. [CodeOf] returns the driver's code for an error. PopContext and the methods after it need
// a current context.
type API interface {
	// Identity returns a number that is the same for every load of one library in this process.
	Identity() uintptr
	Init() error
	Version() (int, error)
	DeviceCount() (int, error)
	Describe(ordinal int) (DeviceInfo, error)
	CanAccessPeer(device, peer int) (bool, error)
	// For DescribeRDMA and FlushRDMA, allGPUs extends visibility from this GPU's kernels to those of all GPUs.
	DescribeRDMA(device int, allGPUs bool) (RDMAInfo, error)

	// These two change the capture mode of the calling thread.
	RelaxCapture() (before CaptureMode, err error)
	RestoreCapture(before CaptureMode) error

	RetainContext(device int) (Handle, error)
	ReleaseContext(device int) error
	PushContext(context Handle) error // It makes the context current on the calling thread.
	PopContext() error
	EnablePeerAccess(peerContext Handle) error

	CreateStream(highPriority bool) (Handle, error)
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
	// Locate finds the allocation that contains p. The ordinal is -1 for host memory.
	Locate(p gpu.Pointer) (ordinal int, base gpu.Pointer, bytes int64, err error)
	PageLock(host gpu.Pointer, bytes int64, mapped bool) error
	PageUnlock(host gpu.Pointer) error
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
