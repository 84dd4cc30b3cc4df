package proc

import (
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// A child that a C or Python program forks has copies of all descriptors, and may never call exec. Its copies of the
// rank's sockets and file locks would make a dead rank look alive. So those descriptors are marked, and the C library
// closes the marked ones in the child. The kernel keeps the mark with the open file, so it needs no removing.

// ForkMark is the mark: a signal number for F_SETSIG. It has no other effect, because Sluice never sets O_ASYNC.
const ForkMark = unix.SIGSTKFLT

// HighestMarked is the highest descriptor that has been marked. The C library reads it in the child.
var HighestMarked atomic.Int32

// CloseOnFork marks a descriptor, whose open file only Sluice may use. A duplicate needs a call of its own.
func CloseOnFork(fd int) {
	for highest := HighestMarked.Load(); int32(fd) > highest; highest = HighestMarked.Load() {
		HighestMarked.CompareAndSwap(highest, int32(fd))
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(ForkMark)) // It fails only for a closed descriptor.
}

// CloseSocketOnFork is CloseOnFork for a connection or a listener of package net.
func CloseSocketOnFork(socket any) {
	if raw, err := socket.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { CloseOnFork(int(fd)) })
	}
}
