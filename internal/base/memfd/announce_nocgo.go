//go:build !cgo

package memfd

// AnnounceRelease does nothing, because a program built without cgo contains no MPI or UCX library.
func AnnounceRelease([]byte) {}
