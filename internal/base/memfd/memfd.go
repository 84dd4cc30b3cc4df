// Package memfd creates and maps memory outside the Go heap. Shared memory is in anonymous files, which are not limited
// by the size of /dev/shm and disappear when their last user exits.
//
// memfd.go has the files and mappings, guard.go recovers from faults in them, and announce_cgo.go notifies MPI and UCX
// when pages are released.
package memfd

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ProofBytes is the length of an Address's proof.
const ProofBytes = 32

// An Address tells the other processes of a host where to find a file. They open it through /proc, which works even
// while the process that owns the file is stopped.
type Address struct {
	PID, FD int
	// Proof is a random value that is also stored at the start of the file. A peer compares the two, because in another
	// container the same PID and FD may name a different file.
	Proof [ProofBytes]byte
}

// Create returns the descriptor of a new sparse file. The file can grow but not
// shrink, so that no process can make another's mapping fault.
func Create(name string, bytes int64) (int, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, fmt.Errorf("create shared memory: %w", err)
	}
	err = unix.Ftruncate(fd, bytes)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, fmt.Errorf("create %d B of shared memory: %w", bytes, err)
	}
	return fd, nil
}

// Map maps part of a file for reading and writing. A forked child does not inherit the mapping, which would keep the
// file and this process's locks on it alive.
func Map(fd int, offset, bytes int64) ([]byte, error) {
	memory, err := MapInheritable(fd, offset, bytes)
	if err == nil {
		_ = unix.Madvise(memory, unix.MADV_DONTFORK) // The mapping works without it.
	}
	return memory, err
}

// MapInheritable is like Map, for memory that the application sees, and so may use in a forked child.
func MapInheritable(fd int, offset, bytes int64) ([]byte, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, fmt.Errorf("map shared memory: %w", err)
	}
	if stat.Size-offset < bytes {
		return nil, fmt.Errorf("map shared memory: the file has %d B, not %d", stat.Size, offset+bytes)
	}
	memory, err := unix.Mmap(fd, offset, int(bytes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %d B of shared memory: %w", bytes, err)
	}
	return memory, nil
}

// Private maps memory that is not shared with other processes. A page is allocated when it is first touched.
func Private(bytes int64) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, int(bytes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("map %d B: %w", bytes, err)
	}
	return memory, nil
}

// Unmap undoes Map or Private.
func Unmap(memory []byte) {
	AnnounceRelease(memory)
	if err := unix.Munmap(memory); err != nil {
		panic(fmt.Sprintf("memfd: unmap %d B at %p: %v", len(memory), memory, err))
	}
}

// Disconnect replaces a mapping from Map with private zero pages, so that it no longer keeps its file alive. Other
// threads may keep using its addresses.
func Disconnect(memory []byte) {
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(unsafe.SliceData(memory)), uintptr(len(memory)),
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED|unix.MAP_NORESERVE)
	if err != nil {
		panic(fmt.Sprintf("memfd: replace %d B at %p: %v", len(memory), memory, err))
	}
}

// Populate allocates the pages of part of a file now, instead of when they are first touched.
func Populate(fd int, offset, bytes int64) error { return fallocate(fd, 0, offset, bytes) }

// Discard frees the pages of part of a file. They then read as zeros.
func Discard(fd int, offset, bytes int64) error {
	return fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, bytes)
}

// fallocate works in steps, since the kernel locks the file for each call.
func fallocate(fd int, mode uint32, offset, bytes int64) error {
	const stepBytes = 4 << 20
	for end := offset + bytes; offset < end; {
		step := min(end-offset, stepBytes)
		switch err := unix.Fallocate(fd, mode, offset, step); {
		case err == nil:
			offset += step
		case !errors.Is(err, unix.EINTR):
			return fmt.Errorf("change the pages of shared memory: %w", err)
		}
	}
	return nil
}

// Word returns the 8-byte-aligned word at an offset of a mapping.
func Word(memory []byte, offset int) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer((*[8]byte)(memory[offset:])))
}
