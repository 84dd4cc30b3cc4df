package cpu

// HasFramePointers is set if ReturnAddresses works.
const HasFramePointers = true

// ReturnAddresses follows the frame pointers from its caller, and stores that function's return address and those of
// the frames above it. It leaves the rest of the array alone if the stack ends first.
//
//go:noescape
func ReturnAddresses(addresses *[4]uintptr)
