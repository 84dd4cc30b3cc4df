// Package fault defines the errors that can be sent from one rank to another and still match errors.Is.
package fault

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/watchdog"
)

// A Code is a kind of error, and a target for errors.Is. The numbers are sent between ranks and never change.
type Code uint8

// The codes. runtime/errors.go describes those that applications see; Refused is its ErrNotSubmitted.
const (
	Invalid   Code = 1
	Handle    Code = 2
	Memory    Code = 3
	GPU       Code = 4
	Closed    Code = 5
	Refused   Code = 6
	Forgotten Code = 7
	Mismatch  Code = 8
	Verdict   Code = 9
	Usage     Code = 10
	Canceled  Code = 11
	Task      Code = 12
	Limit     Code = 13
	// Unshared means that a copy cannot use a mapping, an IPC handle or an RDMA write, so the source must send the
	// bytes. Applications never see it.
	Unshared Code = 14
	// NeverShared is like Unshared, but the cause is permanent.
	NeverShared Code = 15
)

var codeNames = map[Code]string{
	Invalid:   "invalid argument",
	Handle:    "freed or foreign handle",
	Memory:    "out of memory",
	GPU:       "GPU failure",
	Closed:    "runtime is closed",
	Refused:   "operation was not admitted",
	Forgotten: "result is no longer known",
	Mismatch:  "ranks disagree",
	Verdict:   "watchdog verdict",
	Usage:     "bad flag or setting",
	Canceled:  "canceled",
	Task:      "task failed",
	Limit:     "limit of operations in flight",
}

func (c Code) Error() string {
	if name, known := codeNames[c]; known {
		return name
	}
	return fmt.Sprintf("error code %d", uint8(c))
}

// An Error is a code and a message. It is immutable.
type Error struct {
	Code Code
	Text string
	// Cause is the underlying error. It is sent to other ranks only if it is a verdict.
	Cause error
}

// New makes an Error. As with fmt.Errorf, %w names its cause.
func New(code Code, format string, args ...any) *Error {
	err := fmt.Errorf(format, args...)
	return &Error{Code: code, Text: err.Error(), Cause: err}
}

// FromGPU wraps an error of a rank's GPU. If err already holds an Error, such as a verdict, it returns that.
func FromGPU(rank int, err error) *Error {
	if ours, ok := errors.AsType[*Error](err); ok {
		return ours
	}
	return New(GPU, "rank %d: %w", rank, err)
}

// FromReport returns the error of the operations that a verdict fails.
func FromReport(report *watchdog.Report) *Error {
	verdict := &watchdog.Error{Report: report}
	return &Error{Code: Verdict, Text: verdict.Error(), Cause: verdict}
}

func (e *Error) Error() string { return e.Text }

// verdictCodes has the codes that a verdict matches besides its own.
var verdictCodes = map[watchdog.Cause]Code{
	watchdog.CollectiveMismatch: Mismatch, watchdog.GPULost: GPU, watchdog.GPUError: GPU, watchdog.GPUStalled: GPU,
}

// Is matches the error's code.
func (e *Error) Is(target error) bool {
	return target == error(e.Code) || e.Code == Verdict && target == error(verdictCodes[e.Report().Cause])
}

func (e *Error) Unwrap() error { return e.Cause }

// In returns a copy of the error whose text starts with where it happened, such as an operation's name or "source". It
// returns nil for nil.
func (e *Error) In(name string) *Error {
	if e == nil {
		return nil
	}
	return &Error{Code: e.Code, Text: name + ": " + e.Text, Cause: e.Cause}
}

// Report returns the report of an error whose code is Verdict.
func (e *Error) Report() *watchdog.Report {
	var verdict *watchdog.Error
	if !errors.As(e.Cause, &verdict) {
		panic(fmt.Sprintf("fault: %q carries no verdict", e.Text))
	}
	return verdict.Report
}
