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

// reasons explains the ways in which a driver loads and yet offers no GPU.
var reasons = map[cuda.Code]string{
	cuda.CodeStubLibrary:    "the library is NVIDIA's link-time stub, not a driver; take its directory out of LD_LIBRARY_PATH",
	cuda.CodeNoDevice:       "the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES",
	cuda.CodeSystemNotReady: "the system is not ready; on a machine with NVSwitch, check that nvidia-fabricmanager is running",
	cuda.CodeDriverMismatch: "the library and the kernel module are of different versions; reboot after a driver upgrade",
	cuda.CodeCompatRefused:  "this GPU does not support CUDA forward compatibility; take the compat directory out of LD_LIBRARY_PATH",
}

// unavailable wraps an error from the driver's start-up.
func unavailable(err error) error {
	if reason, ok := reasons[cuda.CodeOf(err)]; ok {
		return fmt.Errorf("%w: %w: %s", errUnavailable, err, reason)
	}
	return fmt.Errorf("%w: %w", errUnavailable, err)
}

// onDevice says which GPU err is from. It leaves nil as it is.
func onDevice(ordinal int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("gpu%d: %w", ordinal, err)
}

// The errors of package gpu that its callers tell apart. The device stays usable after each.
var (
	ErrOutOfMemory = errors.New("out of device memory")
	// ErrBadPointer is an address that is not in an allocation of the GPU.
	ErrBadPointer = errors.New("bad device pointer")
	// ErrCapturing is a stream of the application's that is capturing a CUDA graph.
	ErrCapturing = errors.New("the stream is capturing a CUDA graph")
)
