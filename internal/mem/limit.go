package mem

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/cgroup"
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

// machineBytes returns the size of the machine's memory and swap, and how much swap is free.
func machineBytes() (total, freeSwap int64) {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 1 << (arenaBits - 1), 0
	}
	return int64(info.Totalram+info.Totalswap) * int64(info.Unit), int64(info.Freeswap) * int64(info.Unit)
}

// takeHost also checks the size of the machine. The file is sparse, so the kernel would grant
// any size and kill us when it is touched.
func (s *Space) takeHost(bytes int64) error {
	total, _ := machineBytes()
	s.mu.Lock()
	defer s.mu.Unlock()
	if bytes > total-s.hostBytes.used {
		return fmt.Errorf("the machine has %d B, and the rank uses %d B", total, s.hostBytes.used)
	}
	return s.hostBytes.take(bytes, "-ll:csize")
}

func (s *Space) returnHost(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hostBytes.used -= bytes
}

// A capGuard keeps allocations within the memory caps of the process's control groups. Only the
// kernel knows what the other processes of a group use, and it counts only pages that exist. So
// under a cap an allocation gets its pages at once, in steps between which the room is read again.
type capGuard struct {
	read func() []cgroup.Cap
	// allowance is what may be allocated before the caps are read again.
	allowance atomic.Int64
	capped    atomic.Bool
}

const (
	// A step is a small share of the room, so that many ranks can take one at the same time.
	stepsPerRoom   = 256
	leastStepBytes = 128 << 10
	mostStepBytes  = 4 << 20
	// uncappedStepBytes is how soon a cap is noticed that was set after the start.
	uncappedStepBytes = 64 << 20
)

// readCaps leaves out those that the machine could not fill.
func readCaps(chain []cgroup.Group) (caps []cgroup.Cap) {
	total, freeSwap := machineBytes()
	for _, c := range cgroup.Caps(chain, freeSwap) {
		if c.LimitBytes < total {
			caps = append(caps, c)
		}
	}
	return caps
}

// reserveBytes is what allocations leave of a cap, for page tables, the Go heap and the steps of
// other ranks.
func reserveBytes(c cgroup.Cap) int64 { return 16<<20 + c.LimitBytes/128 }

// admit returns an error unless some bytes fit. Under a cap it has populate give them their pages.
func (g *capGuard) admit(bytes int64, populate func(part extent) error) error {
	if g.allowance.Add(-bytes) >= 0 {
		if !g.capped.Load() {
			return nil
		}
		return populate(extent{0, bytes})
	}
	for at := int64(0); at < bytes; {
		step, capped, err := g.nextStep(bytes - at)
		if err != nil || !capped {
			return err
		}
		part := extent{at, min(step, bytes-at)}
		if err := populate(part); err != nil {
			return err
		}
		at = part.end()
		g.allowance.Store(step - part.bytes)
	}
	return nil
}

func (g *capGuard) nextStep(missing int64) (step int64, capped bool, err error) {
	caps := g.read()
	g.capped.Store(len(caps) > 0)
	if len(caps) == 0 {
		g.allowance.Store(uncappedStepBytes)
		return 0, false, nil
	}
	step = mostStepBytes
	for _, c := range caps {
		room := max(c.RoomBytes-reserveBytes(c), 0)
		if missing > room {
			g.allowance.Store(0)
			return 0, true, fmt.Errorf("the control group %s caps its processes at %d B, of which %d B are left for regions; "+
				"free regions, or ask for more memory, as with Slurm's --mem or a container's memory limit", c.Dir, c.LimitBytes, room)
		}
		step = min(step, max(roundDown(room/stepsPerRoom, leastStepBytes), leastStepBytes))
	}
	return step, true, nil
}

// processLimit returns a limit of setrlimit, or the largest number if there is none.
func processLimit(resource int) int64 {
	var limit unix.Rlimit
	if unix.Getrlimit(resource, &limit) != nil {
		return math.MaxInt64
	}
	return int64(min(limit.Cur, math.MaxInt64))
}

// checkFileLimit comes before the file grows, since the kernel's refusal also raises SIGXFSZ.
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

// checkAddressRoom refuses to map a peer's memory into the last quarter, or GiB, of the addresses
// that the process may use. Go ends a process whose heap cannot grow or that cannot start a thread.
func checkAddressRoom(bytes int64) error {
	limit := processLimit(unix.RLIMIT_AS)
	if limit == math.MaxInt64 {
		return nil
	}
	var pages int64
	statm, _ := os.ReadFile("/proc/self/statm") // Without it only the kernel refuses.
	_, _ = fmt.Sscan(string(statm), &pages)
	if used := pages * pageBytes; bytes > limit-min(limit/4, 1<<30)-used {
		return explainAddressLimit(fmt.Errorf("map %d B beside the %d B in use: %w", bytes, used, unix.ENOMEM))
	}
	return nil
}
