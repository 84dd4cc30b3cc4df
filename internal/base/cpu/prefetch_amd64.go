package cpu

import "unsafe"

//go:noescape
func prefetch(p unsafe.Pointer, n uintptr)
