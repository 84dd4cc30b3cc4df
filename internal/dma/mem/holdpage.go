package mem

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/memfd"
)

// A peer that maps a rank's file keeps its holds in a page of that file, and takes a file lock on the page. The kernel
// releases the lock exactly when the peer has no descriptor or mapping of the file left. The lock therefore tells a
// stopped process from a dead one.

const holdPages = 1024

func holdPageOffset(page int64) int64 { return tableBytes + page*pageBytes }

func holdPageLock(page int64) *unix.Flock_t {
	return &unix.Flock_t{Type: unix.F_WRLCK, Start: holdPageOffset(page), Len: 1}
}

func holdsAt(page []byte) *holds { return (*holds)(unsafe.Pointer(unsafe.SliceData(page))) }

// peerHolds returns the holds in a page. Only the file's owner may call it, because only the owner maps all the pages.
func (v *fileView) peerHolds(page int64) *holds { return holdsAt(v.header[holdPageOffset(page):]) }

// holdPageIsLocked reports whether a live peer has the page. If it cannot tell, it reports true.
func holdPageIsLocked(fd int, page int64) bool {
	lock := holdPageLock(page)
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, lock) != nil || lock.Type != unix.F_UNLCK
}

// takeHoldPage locks, maps and clears a page that no live peer has.
func takeHoldPage(fd int, t *table) ([]byte, error) {
	for range holdPages {
		page := int64((t.holdPagesTaken.Add(1) - 1) % holdPages)
		err := unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, holdPageLock(page))
		if errors.Is(err, unix.EAGAIN) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("lock a page of shared memory: %w", err)
		}
		memory, err := memfd.Map(fd, holdPageOffset(page), pageBytes)
		clear(memory)
		return memory, err
	}
	return nil, fmt.Errorf("%d other ranks have mapped it already", holdPages)
}
