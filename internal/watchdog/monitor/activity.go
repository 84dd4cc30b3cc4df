package monitor

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/watchdog/detect"
)

// A process computes if it uses more than busyPercent of its share of a core, and more than
// leastBusyPercent of a whole one. An idle rank's own watchdog uses a quarter of the latter.
// It does so plainly, even to a look of a second, from plainlyBusyPercent.
const (
	busyPercent        = 5
	leastBusyPercent   = 1
	plainlyBusyPercent = 25

	briefExamination = 10 * time.Millisecond
)

// A cpuMeter holds the processor time that has lately been used beyond some percentage.
type cpuMeter struct{ excess time.Duration }

// add reports whether that has come to as much again as the percentage of a window. A single
// burst, as of the garbage collector, therefore does not count.
func (c *cpuMeter) add(used, elapsed, window time.Duration, percent int) bool {
	c.excess = max(c.excess+used-percentOf(elapsed, percent), 0)
	if c.excess <= percentOf(window, percent) {
		return false
	}
	c.excess = 0
	return true
}

func percentOf(d time.Duration, percent int) time.Duration { return d * time.Duration(percent) / 100 }

// An activityWatch follows what the application does besides completing operations.
type activityWatch struct {
	// cpu is the process's processor time at the look that was at lookedAt.
	cpu, lookedAt   time.Duration
	overall, recent cpuMeter
	// busyAt is when the application last used a CPU or a GPU, or Sluice had local work of its own.
	busyAt time.Duration
	// plainlyBusyAt follows the recent meter, which notices a computation sooner.
	plainlyBusyAt time.Duration
	// examining counts the goroutines of examine. Processor time before excusedUntil is theirs too.
	examining    int
	excusedUntil time.Duration
	// begun is from detect.Waits, and last changed at begunAt. At noWaitersAt nobody waited.
	begun                uint64
	begunAt, noWaitersAt time.Duration
	streams              bool
}

// examine has another goroutine go through the rank's operations or goroutines. If that takes
// long, neither it nor the garbage collection after it is taken for the application's work.
func (m *Monitor) examine(f func()) {
	a, began := &m.activity, m.now
	a.examining++
	m.spawn(func() {
		f()
		m.post(func() {
			a.examining--
			if took := m.now - began; took >= briefExamination {
				a.excusedUntil = max(a.excusedUntil, m.now+took)
			}
		})
	})
}

func (m *Monitor) watchActivity(s snapshot.Snapshot) {
	a := &m.activity
	share := func(percent int) int { return max(percent/m.crowding(), leastBusyPercent) }
	cpu := m.config.ProcessorTime()
	used, elapsed := cpu-a.cpu, m.now-a.lookedAt
	a.cpu, a.lookedAt = cpu, m.now
	if a.examining > 0 || m.now-elapsed < a.excusedUntil {
		used = 0
	}
	computes := a.overall.add(used, elapsed, m.config.Timeout, share(busyPercent))
	if a.recent.add(used, elapsed, time.Second/2, share(plainlyBusyPercent)) {
		a.plainlyBusyAt = m.now
	}
	// NVML does not show the application's copies, so work on a stream counts unless that may be waiting for us.
	onGPU := slices.ContainsFunc(s.GPUs, func(g snapshot.GPU) bool { return g.Computing && (!g.Idle || !g.Held) || g.Calls.Pending })
	// Sluice's own work, and whatever has drawn a warning, have detectors that know the cause better.
	if computes || onGPU || s.GPU.Pending || s.Copier.Pending || len(m.court.warned) > 0 {
		a.busyAt = m.now
	}
	a.streams = slices.ContainsFunc(s.GPUs, func(g snapshot.GPU) bool { return g.Computing })
	if s.Waits.Begun != a.begun {
		a.begun, a.begunAt = s.Waits.Begun, m.now
	}
	if s.Waiters() == 0 {
		a.noWaitersAt = m.now
	}
}

// idle is how long the rank has been quiet, for "sluice status", which does not wait for -wd:timeout.
func (m *Monitor) idle() time.Duration {
	return min(m.still(), m.now-max(m.activity.busyAt, m.activity.plainlyBusyAt))
}

// describeActivity leaves out the goroutines.
func (m *Monitor) describeActivity(s snapshot.Snapshot) *detect.Activity {
	m.watchActivity(s)
	a := &m.activity
	return &detect.Activity{Quiet: min(m.still(), m.now-a.busyAt), Waited: m.now - a.noWaitersAt, SinceLastWait: m.now - a.begunAt, Streams: a.streams}
}
