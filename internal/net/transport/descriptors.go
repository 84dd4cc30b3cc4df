package transport

import (
	"errors"
	"fmt"
	"syscall"
)

// OutOfDescriptors reports whether a call has failed for want of a file descriptor.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// DescriptorLimit returns how many descriptors this process may have open.
func DescriptorLimit() uint64 {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // It fails only for an unknown resource.
	return limit.Cur
}

// Shortage completes "the process is ...". Go has raised the soft limit to the hard one already.
func Shortage() string {
	return fmt.Sprintf("out of file descriptors, at a limit of %d; raise it with ulimit -n, or close some", DescriptorLimit())
}

// ExplainShortage adds what to do to an error that comes of having no descriptor.
func ExplainShortage(err error) error {
	if OutOfDescriptors(err) {
		return fmt.Errorf("%w: the process is %s", err, Shortage())
	}
	return err
}
