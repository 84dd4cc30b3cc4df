package mem

import (
	"fmt"
	"math"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/cgroup"
)

// A capGuard keeps allocations within the memory caps of the process's control groups. Only the kernel knows what the
// other processes of a group use, and it counts only pages that exist. So under a cap, an allocation populates its
// pages at once. It does so in steps, and reads the remaining room before each.
type capGuard struct {
	read func() []cgroup.Cap
	// allowance is how many bytes may be allocated before the caps are read again.
	allowance atomic.Int64
	capped    atomic.Bool
}

const (
	// A step is a small share of the room left under a cap, so that many ranks can take one at the same time.
	stepsPerRoom = 1024
	minStepBytes = 128 << 10
	// A rank may spend its allowance long after other ranks have taken the room, so reserveBytes must cover the
	// allowances of many ranks.
	allowancesPerReserve = 128
	// uncappedStepBytes is the allowance without a cap. It bounds how late a newly set cap is noticed.
	uncappedStepBytes = 64 << 20
)

// readCaps returns the caps that are smaller than the host's memory.
func readCaps(chain []cgroup.Group) (caps []cgroup.Cap) {
	total, freeSwap := hostMemoryBytes()
	for _, c := range cgroup.Caps(chain, freeSwap) {
		if c.LimitBytes < total {
			caps = append(caps, c)
		}
	}
	return caps
}

// reserveBytes returns how much of a cap is kept for page tables, the Go heap and the ranks' allowances.
func reserveBytes(c cgroup.Cap) int64 { return 16<<20 + c.LimitBytes/128 }

// admit returns an error unless an allocation of some bytes fits. Under a cap, it calls populate on each part.
func (g *capGuard) admit(bytes int64, populate func(part extent) error) error {
	if g.allowance.Add(-bytes) >= 0 {
		if !g.capped.Load() {
			return nil
		}
		return populate(extent{0, bytes})
	}
	for at := int64(0); at < bytes; {
		caps := g.read()
		g.capped.Store(len(caps) > 0)
		if len(caps) == 0 {
			g.allowance.Store(uncappedStepBytes)
			return nil
		}
		step, allowance, err := nextStep(caps, bytes-at)
		if err != nil {
			g.allowance.Store(0)
			return err
		}
		part := extent{at, min(step, bytes-at)}
		if err := populate(part); err != nil {
			return err
		}
		at = part.end()
		g.allowance.Store(min(step-part.bytes, allowance))
	}
	return nil
}

// nextStep returns how many bytes may be populated now, and how many of those may be kept as an allowance. It returns
// an error unless the whole rest of the allocation would fit.
func nextStep(caps []cgroup.Cap, missing int64) (step, allowance int64, err error) {
	step, allowance = math.MaxInt64, math.MaxInt64
	for _, c := range caps {
		room := max(c.RoomBytes-reserveBytes(c), 0)
		if missing > room {
			return 0, 0, fmt.Errorf("the control group %s caps its processes at %d B, of which %d B are left for regions; "+
				"free regions, or ask for more memory, as with Slurm's --mem or a container's memory limit", c.Dir, c.LimitBytes, room)
		}
		step = min(step, max(roundDown(room/stepsPerRoom, minStepBytes), minStepBytes))
		allowance = min(allowance, reserveBytes(c)/allowancesPerReserve)
	}
	return step, allowance, nil
}
