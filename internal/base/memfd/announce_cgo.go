//go:build cgo

package memfd

// #include <sys/mman.h>
import "C"

import "unsafe"

// AnnounceRelease tells the rest of the process that some addresses lose their pages. It may
// zero them.
//
// MPI and UCX cache their RDMA registrations by address, and learn that one is stale by hooking
// the C library's munmap and madvise. They see neither Go's own system calls nor a hole that
// is punched in a file, and would go on sending and receiving the old pages.
func AnnounceRelease(pages []byte) {
	// The hooks run even if the kernel refuses the advice.
	C.madvise(unsafe.Pointer(unsafe.SliceData(pages)), C.size_t(len(pages)), C.MADV_DONTNEED)
}
