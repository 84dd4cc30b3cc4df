//go:build !amd64

package prefetch

import "unsafe"

func bytes(unsafe.Pointer, uintptr) {}
