package cuda

import (
	"errors"
	"fmt"
)

// A Code is a CUresult.
type Code int

// The codes that callers tell apart.
const (
	CodeInvalidValue    Code = 1
	CodeOutOfMemory     Code = 2
	CodeStubLibrary     Code = 34
	CodeNoDevice        Code = 100
	CodeNotReady        Code = 600
	CodePeerEnabled     Code = 704
	CodeSystemNotReady  Code = 802
	CodeDriverMismatch  Code = 803
	CodeCompatRefused   Code = 804
	CodeCaptureImplicit Code = 906
)

// stickyCodes are the errors that make a context permanently unusable. The value is true if a kernel is the usual
// cause, which points at the application, because Sluice launches no kernels.
var stickyCodes = map[Code]bool{
	214: false, 226: false, 810: false, 911: false,
	700: true, 702: true, 710: true, 714: true, 715: true, 716: true, 717: true, 718: true, 719: true, 721: true,
}

// A callError is a driver call that failed.
type callError struct {
	call string
	code Code
	name string // Empty if the driver has no name for the code. NVIDIA's stub has no names.
}

func (e *callError) Error() string {
	if e.name == "" {
		return fmt.Sprintf("%s: CUDA error %d", e.call, e.code)
	}
	return fmt.Sprintf("%s: %s (%d)", e.call, e.name, e.code)
}

// CodeOf returns the driver's code in err, or 0 if there is none.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*callError](err); ok {
		return e.code
	}
	return 0
}

// IsSticky reports whether err has made its context unusable for good.
func IsSticky(err error) bool {
	_, sticky := stickyCodes[CodeOf(err)]
	return sticky
}

// IsKernelFault reports whether err is a sticky error that a kernel usually causes.
func IsKernelFault(err error) bool { return stickyCodes[CodeOf(err)] }
