package device

import (
	"github.com/sluice/sluice/gpu"
)

// A handle is a CUcontext, a CUstream or a CUevent. None that the driver makes is 0.
type handle uintptr

// An ipcHandle is a CUipcMemHandle.
type ipcHandle = [64]byte

// A captureMode is a CUstreamCaptureMode.
type captureMode int

// rdmaInfo is what a GPU does with the RDMA writes to its memory.
type rdmaInfo struct {
	supported, canFlush bool
	// ordered is set if kernels see the writes with no flush.
	ordered bool
}

type deviceInfo struct {
	id                   int // The CUdevice.
	name, uuid, bus      string
	bytes, maxPitchBytes int64
}

// cuda is the part of the driver API that we use. It is an interface only so
// that the rest of the package builds without cgo.
//
// Any method may block. Errors are of type *callError. From popContext down,
// methods need a current context.
type cuda interface {
	// identity is the same for all that have loaded one library in this process.
	identity() uintptr
	initialize() error
	version() (int, error)
	deviceCount() (int, error)
	describe(ordinal int) (deviceInfo, error)
	canReach(device, peer int) (bool, error)
	// describeRDMA and flushRDMA are about the kernels of the GPU itself, or else of all GPUs.
	describeRDMA(device int, allGPUs bool) (rdmaInfo, error)

	// These two are for the calling thread.
	relaxCapture() (before captureMode, err error)
	restoreCapture(before captureMode) error

	retainContext(device int) (handle, error)
	releaseContext(device int) error
	pushContext(context handle) error // For the calling thread.
	popContext() error
	reach(peerContext handle) error

	createStream(urgent bool) (handle, error)
	destroyStream(stream handle) error
	synchronize(stream handle) error
	isCapturing(stream handle) (bool, error)
	discardCapture(stream handle) error
	flushRDMA(allGPUs bool) error

	createEvent() (handle, error)
	destroyEvent(event handle) error
	recordEvent(event, stream handle) error
	queryEvent(event handle) (reached bool, err error)

	alloc(bytes int64) (gpu.Pointer, error)
	free(p gpu.Pointer) error
	memoryInfo() (freeBytes, totalBytes int64, err error)
	// locate finds the allocation around p. The ordinal is -1 if it is the host's.
	locate(p gpu.Pointer) (ordinal int, base gpu.Pointer, bytes int64, err error)
	pin(host gpu.Pointer, bytes int64, mapped bool) error
	unpin(host gpu.Pointer) error
	mappedPointer(host gpu.Pointer) (gpu.Pointer, error)

	export(base gpu.Pointer) (ipcHandle, error)
	open(h ipcHandle) (gpu.Pointer, error)
	close(base gpu.Pointer) error

	// These only queue their work on stream.
	awaitValue(stream handle, word gpu.Pointer, value uint32) error
	fill(t *Transfer, stream handle) error
	copy(kind Kind, dst, src gpu.Pointer, bytes int64, stream handle) error
	copyAny(dst, src gpu.Pointer, bytes int64, stream handle) error
	copyStrided(t *Transfer, stream handle) error
}
