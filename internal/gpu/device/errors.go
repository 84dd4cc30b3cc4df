package device

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/gpu/cuda"
)

var (
	errUnavailable = errors.New("no usable GPU")
	errClosed      = errors.New("device is closed")
)

// unavailableReasons explains the errors with which a driver that has loaded offers no GPU.
var unavailableReasons = map[cuda.Code]string{
	cuda.CodeStubLibrary:    "the library is NVIDIA's link-time stub, not a driver; take its directory out of LD_LIBRARY_PATH",
	cuda.CodeNoDevice:       "the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES",
	cuda.CodeSystemNotReady: "the system is not ready; on a host with NVSwitch, check that nvidia-fabricmanager is running",
	cuda.CodeDriverMismatch: "the library and the kernel module are of different versions; reboot after a driver upgrade",
	cuda.CodeCompatRefused:  "this GPU does not support CUDA forward compatibility; take the compat directory out of LD_LIBRARY_PATH",
}

func unavailable(err error) error {
	if reason, ok := unavailableReasons[cuda.CodeOf(err)]; ok {
		return fmt.Errorf("%w: %w: %s", errUnavailable, err, reason)
	}
	return fmt.Errorf("%w: %w", errUnavailable, err)
}

// withOrdinal prefixes err with the GPU's ordinal. It returns nil if err is nil.
func withOrdinal(ordinal int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("gpu%d: %w", ordinal, err)
}

// The errors that callers tell apart. The device stays usable after each of them.
var (
	ErrOutOfMemory = errors.New("out of device memory")
	// ErrBadPointer means that an address is not in an allocation of the GPU.
	ErrBadPointer = errors.New("bad device pointer")
	// ErrCapturing means that one of the application's streams is capturing a CUDA graph.
	ErrCapturing = errors.New("the stream is capturing a CUDA graph")
)
