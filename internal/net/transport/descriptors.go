package transport

import (
	"errors"
	"fmt"
	"syscall"
)

// OutOfDescriptors reports whether a call failed because no file descriptor was available.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// DescriptorLimit returns how many descriptors this process may have open.
func DescriptorLimit() uint64 {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // It fails only for an unknown resource.
	return limit.Cur
}

// Shortage returns text that completes "the process is ...". Go has already raised the soft limit on descriptors.
func Shortage() string {
	return fmt.Sprintf("out of file descriptors, at a limit of %d; raise it with ulimit -n, or close some", DescriptorLimit())
}

// ExplainShortage adds advice to an error that was caused by a lack of descriptors.
func ExplainShortage(err error) error {
	if OutOfDescriptors(err) {
		return fmt.Errorf("%w: the process is %s", err, Shortage())
	}
	return err
}
