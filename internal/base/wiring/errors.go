package wiring

import "errors"

// The errors of package gpu that its callers tell apart. The device stays usable after each.
var (
	ErrOutOfMemory = errors.New("out of device memory")
	// ErrBadPointer is an address that is not in an allocation of the GPU.
	ErrBadPointer = errors.New("bad device pointer")
	// ErrCapturing is a stream of the application's that is capturing a CUDA graph.
	ErrCapturing = errors.New("the stream is capturing a CUDA graph")
)
