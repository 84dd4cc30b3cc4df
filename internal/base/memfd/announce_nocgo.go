//go:build !cgo

package memfd

// AnnounceRelease has nobody to tell in a process with no C library.
func AnnounceRelease([]byte) {}
