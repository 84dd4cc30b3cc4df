package mem

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/memfd"
)

// A visitor keeps its holds in a page of the file that it visits, and has a lock on that page.
// The kernel ends the lock when the visitor has neither a descriptor nor a mapping of the file
// left, and only then. So the lock tells a stopped process from a dead one.

const holdPages = 1024

func holdPageOffset(page int64) int64 { return tableBytes + page*pageBytes }

func holdPageLock(page int64) *unix.Flock_t {
	return &unix.Flock_t{Type: unix.F_WRLCK, Start: holdPageOffset(page), Len: 1}
}

func holdsAt(page []byte) *holds { return (*holds)(unsafe.Pointer(unsafe.SliceData(page))) }

// peerHolds is for the owner, which maps the pages of all visitors.
func (v *fileView) peerHolds(page int64) *holds { return holdsAt(v.header[holdPageOffset(page):]) }

// holdPageIsLocked errs on the side of life.
func holdPageIsLocked(fd int, page int64) bool {
	lock := holdPageLock(page)
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, lock) != nil || lock.Type != unix.F_UNLCK
}

// takeHoldPage maps an empty page that no living visitor has.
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
