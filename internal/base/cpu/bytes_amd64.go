package cpu

import "unsafe"

//go:noescape
func bytes(p unsafe.Pointer, n uintptr)
