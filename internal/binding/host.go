package binding

// #include "host.h"
// #include "signals.h"
import "C"

import (
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/sluice/sluice/internal/untyped"
	"github.com/sluice/sluice/watchdog"
)

// flushTimeout is how long C's buffered output may delay the end of a process whose grace has run out.
const flushTimeout = 300 * time.Millisecond

// hostProgram holds the string that sluice_set_host has given as the program's name.
var hostProgram atomic.Value

//export goSetHost
func goSetHost(t *C.threadState, given *C.sluice_host) C.sluice_code {
	c := newCall(t)
	if need(&c, given, "host") {
		c.reserved(&given.reserved, "sluice_host")
	}
	if c.err != nil {
		return c.refused()
	}
	hostProgram.Store(C.GoString(given.program))
	C.setHost(given)
	return C.SLUICE_OK
}

//export goDelaySignals
func goDelaySignals(t *C.threadState, seconds C.double) C.sluice_code {
	const longest = 60
	c := newCall(t)
	if valid := seconds >= 0 && seconds <= longest; !valid {
		c.invalid("signals cannot be delayed for %v seconds; give 0 to %d", float64(seconds), longest)
		return c.refused()
	}
	if failure := C.delaySignals(C.longlong(seconds * C.double(time.Second))); failure != 0 {
		return c.end(fmt.Errorf("cannot make the timer that delays SIGTERM: %w", syscall.Errno(failure)))
	}
	return C.SLUICE_OK
}

// newHost describes the program to a rank that is about to start.
func newHost(flags string) *untyped.Host {
	program, _ := hostProgram.Load().(string)
	return &untyped.Host{Flags: flags, Program: program, Ending: announceEnding, BeforeExit: flushStreams, Flush: flushOperations}
}

func announceEnding(report *watchdog.Report, rank int, grace time.Duration) {
	// As soon as one rank has exited, torchrun and mpirun send SIGTERM to the rest, which may still be saving their work.
	C.holdTermination()
	C.noteVerdictPrinted()
	text, asJSON := formatReport(report)
	ending := C.sluice_ending{
		message: C.CString((&watchdog.Error{Report: report}).Error()), report: C.CString(text), json: C.CString(asJSON),
		grace: C.double(grace.Seconds()),
	}
	if report.Cause == watchdog.AppStalled && slices.Contains(report.Culprits, rank) {
		ending.stalled_here = 1
	}
	C.callEnding(ending)
	for _, allocated := range []*C.char{ending.message, ending.report, ending.json} {
		C.free(unsafe.Pointer(allocated))
	}
}

// flushingOperations keeps the calls from piling up behind one that waits at -ll:inflight.
var flushingOperations atomic.Bool

func flushOperations() {
	if flushingOperations.Swap(true) {
		return
	}
	waitAtMost(100*time.Millisecond, func() { // It ends once the host's operations have been admitted or refused.
		C.callFlush()
		flushingOperations.Store(false)
	})
}

func flushStreams() {
	waitAtMost(flushTimeout, func() { C.flushStreams() }) // It ends with the process.
}

// waitAtMost runs f on another goroutine, which goes on if f outlasts the limit.
func waitAtMost(limit time.Duration, f func()) {
	done := make(chan struct{})
	go func() {
		f()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}
