//go:build !amd64

package cpu

import "unsafe"

func bytes(unsafe.Pointer, uintptr) {}
