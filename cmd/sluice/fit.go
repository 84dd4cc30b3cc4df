package main

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// checkFits refuses what cannot fit in this machine. Regions take their pages on
// first use, so the allocation would succeed and the kernel would kill something later.
func checkFits(needBytes float64, cure string) error {
	var machine unix.Sysinfo_t
	if err := unix.Sysinfo(&machine); err != nil {
		return fmt.Errorf("reading the size of memory: %w", err)
	}
	if haveBytes := int64(machine.Totalram) * int64(machine.Unit); needBytes > float64(haveBytes) {
		return usageError("this needs %.0f MiB, and the machine has %d; lower %s", needBytes/(1<<20), haveBytes>>20, cure)
	}
	return nil
}
