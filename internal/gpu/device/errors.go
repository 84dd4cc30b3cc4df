package device

import (
	"errors"
	"fmt"
)

var (
	errUnavailable = errors.New("no usable GPU")
	errClosed      = errors.New("device is closed")
)

// A code is a CUresult.
type code int

const (
	codeInvalidValue    code = 1
	codeOutOfMemory     code = 2
	codeStubLibrary     code = 34
	codeNoDevice        code = 100
	codeNotReady        code = 600
	codePeerEnabled     code = 704
	codeSystemNotReady  code = 802
	codeDriverMismatch  code = 803
	codeCompatRefused   code = 804
	codeCaptureImplicit code = 906
)

// stickyCodes ruin a context for good. The value says whether a kernel is the usual
// cause; Sluice launches none.
var stickyCodes = map[code]bool{
	214: false, 226: false, 810: false, 911: false,
	700: true, 702: true, 710: true, 714: true, 715: true, 716: true, 717: true, 718: true, 719: true, 721: true,
}

// reasons explains the ways in which a driver loads and yet offers no GPU.
var reasons = map[code]string{
	codeStubLibrary:    "the library is NVIDIA's link-time stub, not a driver; take its directory out of LD_LIBRARY_PATH",
	codeNoDevice:       "the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES",
	codeSystemNotReady: "the system is not ready; on a machine with NVSwitch, check that nvidia-fabricmanager is running",
	codeDriverMismatch: "the library and the kernel module are of different versions; reboot after a driver upgrade",
	codeCompatRefused:  "this GPU does not support CUDA forward compatibility; take the compat directory out of LD_LIBRARY_PATH",
}

// unavailable wraps an error from the driver's start-up.
func unavailable(err error) error {
	if reason, ok := reasons[codeOf(err)]; ok {
		return fmt.Errorf("%w: %w: %s", errUnavailable, err, reason)
	}
	return fmt.Errorf("%w: %w", errUnavailable, err)
}

// A callError is a driver call that failed.
type callError struct {
	call string
	code code
	name string // Empty if the driver has none for code; NVIDIA's stub never has.
}

func (e *callError) Error() string {
	if e.name == "" {
		return fmt.Sprintf("%s: CUDA error %d", e.call, e.code)
	}
	return fmt.Sprintf("%s: %s (%d)", e.call, e.name, e.code)
}

// codeOf returns the driver's code in err, or 0 if there is none.
func codeOf(err error) code {
	if e, ok := errors.AsType[*callError](err); ok {
		return e.code
	}
	return 0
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
