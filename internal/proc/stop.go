package proc

import (
	goruntime "runtime"

	"golang.org/x/sys/unix"
)

// StopSelf stops this process, and returns once it has been continued. Aiming
// at the calling thread is what keeps it from returning before the stop.
func StopSelf() {
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), unix.SIGSTOP) // Cannot fail on oneself.
}
