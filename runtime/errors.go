package runtime

import (
	"errors"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/watchdog"
)

// The kinds of error, for errors.Is. An error keeps its kind when it reaches
// another rank. After a verdict, errors.As also finds a [*watchdog.Error].
var (
	// ErrUsage is a bad flag, option or environment variable.
	ErrUsage error = fault.Usage
	// ErrInvalid is a bad shape, element type, memory or other argument.
	ErrInvalid error = fault.Invalid
	// ErrHandle is a region or a counter that was freed, or a handle of another job.
	ErrHandle error = fault.Handle
	// ErrOutOfMemory is an allocation that does not fit.
	ErrOutOfMemory error = fault.Memory
	// ErrGPU is a failure of a GPU or its driver.
	ErrGPU error = fault.GPU
	// ErrClosed is a call that came after Close.
	ErrClosed error = fault.Closed
	// ErrNotSubmitted is an operation whose context ended before it was
	// admitted. It did nothing.
	ErrNotSubmitted error = fault.Refused
	// ErrForgotten is an old event whose result the rank no longer knows, because
	// very many operations have failed since.
	ErrForgotten error = fault.Forgotten
	// ErrMismatch means that ranks called different collectives, or differ in the
	// tasks that they have registered, or that a message does not fit its receive.
	ErrMismatch error = fault.Mismatch
	// ErrCanceled is an operation that Cancel ended, or one that depends on it.
	ErrCanceled error = fault.Canceled
	// ErrTask is a task that panicked, or returned an error of the application's.
	ErrTask error = fault.Task
	// ErrLimit is an operation that would have waited for ever at -ll:inflight, or
	// that belongs to a recursion which has outgrown it. It did nothing.
	ErrLimit error = fault.Limit
)

// MemorySafe returns an event that fires once the operations behind an error have
// stopped reading and writing their regions.
//
// Usually they stopped before their own events fired, so the result has fired already.
// But a verdict or Cancel fails a copy without waiting for another rank or for a
// GPU, and that copy's bytes may still arrive. For a task, the result fires once
// its function has returned; the copies that it started are not covered.
//
// After a verdict, the event waits for a rank that is out of the job only if that rank can reach
// the memory directly: by a mapping, by RDMA or by CUDA IPC. The event does not cover that rank's own memory and tasks.
// Nor does it cover the events of a rank that a verdict has disconnected from this one, or a Wait that ended because
// its context did.
func MemorySafe(err error) Event {
	var failure *event.Failure
	if errors.As(err, &failure) {
		return Event{failure.Safe}
	}
	return Event{}
}

// ExitStatus returns the status that a program should exit with after err: 0 for
// nil, 70 for a watchdog verdict, 2 for ErrUsage, and otherwise 1.
func ExitStatus(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, fault.Verdict):
		return watchdog.ExitStatus
	case errors.Is(err, ErrUsage):
		return 2
	}
	return 1
}
