//go:build !race

package clustertest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A usage is the CPU time and memory that a process has used so far.
type usage struct {
	cpu time.Duration
	// pssKiB divides each page among the processes that map it. ownKiB is the anonymous memory, which does not change
	// when other processes start or exit.
	pssKiB, ownKiB int
}

var memoryLines = regexp.MustCompile(`(?s)\nPss: +(\d+) kB.*\nAnonymous: +(\d+) kB`)

func usageOf(pid int) (u usage, err error) {
	// This is the clock that clock_getcpuclockid gives.
	var cpu unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|2), &cpu); err != nil {
		return u, err
	}
	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	if found := memoryLines.FindSubmatch(rollup); found != nil {
		u.pssKiB, _ = strconv.Atoi(string(found[1]))
		u.ownKiB, _ = strconv.Atoi(string(found[2]))
	}
	u.cpu = time.Duration(cpu.Nano())
	return u, err
}

// family returns a process and its descendants: those without children, and the others.
func family(pid int) (leaves, parents []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list) // The thread may have ended.
		for word := range strings.FieldsSeq(string(children)) {
			child, _ := strconv.Atoi(word)
			below, between := family(child)
			leaves, parents = append(leaves, below...), append(parents, between...)
		}
	}
	if leaves == nil {
		return []int{pid}, nil
	}
	return leaves, append(parents, pid)
}
