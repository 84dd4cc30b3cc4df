//go:build cgo

package memfd

// #include <sys/mman.h>
import "C"

import "unsafe"

// AnnounceRelease notifies other libraries in the process that the pages at these addresses are being released. The
// call may zero the pages.
//
// MPI and UCX cache their memory registrations by address, and detect stale ones by hooking the C library's munmap and
// madvise. They see neither Go's own system calls nor a hole that is punched in a file, so they would keep sending from
// and receiving into the old pages.
func AnnounceRelease(pages []byte) {
	// The hooks run even if the kernel refuses the advice.
	C.madvise(unsafe.Pointer(unsafe.SliceData(pages)), C.size_t(len(pages)), C.MADV_DONTNEED)
}
