//go:build !amd64

package cpu

// HasFramePointers is set if ReturnAddresses works.
const HasFramePointers = false

// ReturnAddresses does nothing on this processor.
func ReturnAddresses(*[4]uintptr) {}
