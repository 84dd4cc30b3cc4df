package mem

import (
	"errors"
	"fmt"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// A budget counts bytes against a limit, which is negative if there is none.
type budget struct{ used, limit int64 }

func (b *budget) take(bytes int64, flag string) error {
	if b.limit >= 0 && bytes > b.limit-b.used {
		return fmt.Errorf("%d B of the %d B that %s allows are in use; raise it or free regions", b.used, b.limit, flag)
	}
	b.used += bytes
	return nil
}

// hostMemoryBytes returns the size of the host's memory and swap together, and how much swap is free.
func hostMemoryBytes() (total, freeSwap int64) {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 1 << (arenaBits - 1), 0
	}
	return int64(info.Totalram+info.Totalswap) * int64(info.Unit), int64(info.Freeswap) * int64(info.Unit)
}

// takeHost counts an allocation against -ll:csize and against the size of the host's memory. The file is sparse, so the
// kernel would grant any size, and then kill the process when the pages are touched.
func (s *Space) takeHost(bytes int64) error {
	total, _ := hostMemoryBytes()
	s.mu.Lock()
	defer s.mu.Unlock()
	if bytes > total-s.hostBytes.used {
		return fmt.Errorf("the host has %d B, and the rank uses %d B", total, s.hostBytes.used)
	}
	return s.hostBytes.take(bytes, "-ll:csize")
}

func (s *Space) returnHost(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hostBytes.used -= bytes
}

// processLimit returns a limit of setrlimit, or the largest number if there is none.
func processLimit(resource int) int64 {
	var limit unix.Rlimit
	if unix.Getrlimit(resource, &limit) != nil {
		return math.MaxInt64
	}
	return int64(min(limit.Cur, math.MaxInt64))
}

// checkFileLimit must be called before the file grows, because the kernel's own refusal also raises SIGXFSZ.
func checkFileLimit(fileBytes int64) error {
	if limit := processLimit(unix.RLIMIT_FSIZE); fileBytes > limit {
		return fmt.Errorf("host regions lie in a memory file, which would have %d B, but ulimit -f allows %d B; raise that limit", fileBytes, limit)
	}
	return nil
}

var errAddressLimit = errors.New("the process is near its limit on addresses (ulimit -v)")

// explainAddressLimit adds the likely cause to the error of a mapping.
func explainAddressLimit(err error) error {
	if limit := processLimit(unix.RLIMIT_AS); limit < math.MaxInt64 && errors.Is(err, unix.ENOMEM) {
		return fmt.Errorf("%w: %w of %d B; raise it", err, errAddressLimit, limit)
	}
	return err
}

// checkAddressRoom refuses a mapping that would reach into the last quarter, or the last GiB, of the address space that
// the process may use. Go ends a process that cannot grow its heap or start a thread.
func checkAddressRoom(bytes int64) error {
	limit := processLimit(unix.RLIMIT_AS)
	if limit == math.MaxInt64 {
		return nil
	}
	var pages int64
	statm, _ := os.ReadFile("/proc/self/statm") // If this fails, only the kernel enforces the limit.
	_, _ = fmt.Sscan(string(statm), &pages)
	if used := pages * pageBytes; bytes > limit-min(limit/4, 1<<30)-used {
		return explainAddressLimit(fmt.Errorf("map %d B beside the %d B in use: %w", bytes, used, unix.ENOMEM))
	}
	return nil
}
