package binding

// #include "signals.h"
// #include "thread.h"
import "C"

import (
	goruntime "runtime"
	"time"
	"unsafe"

	"github.com/sluice/sluice/internal/base/proc"
)

// handlerInterval is how often the host's signal handlers are checked. Nothing tells a library when one is installed.
const handlerInterval = 100 * time.Millisecond

func init() {
	C.closeOnFork(C.int(proc.ForkMark), C.uintptr_t(uintptr(unsafe.Pointer(&proc.HighestMarked))))
}

// watchHandlers keeps the host's signal handlers safe for Go (see signals.c) until stop is called.
func watchHandlers() (stop func()) {
	C.checkHandlers()
	stopped := make(chan struct{})
	go func() {
		ticker := time.NewTicker(handlerInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				C.checkHandlers()
			case <-stopped:
				return
			}
		}
	}()
	return func() { close(stopped) }
}

// reserveStack makes Go grow the calling goroutine's stack. Until the next check finds a handler that the host has just
// installed, that handler runs on whichever stack its thread is using, and Go's usual few KiB would overflow silently.
// The argument is always false, so the call costs only the comparison that starts every function.
//
//go:noinline
func reserveStack(touch bool) {
	if touch {
		var room [64 << 10]byte
		goruntime.KeepAlive(&room)
	}
}
