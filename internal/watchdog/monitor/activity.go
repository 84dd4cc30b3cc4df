package monitor

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/watchdog/detect"
)

const (
	// A process is computing if it uses more than busyPercent of its share of a core, and more than minBusyPercent of a
	// whole core. An idle rank's own watchdog uses a quarter of minBusyPercent.
	busyPercent    = 5
	minBusyPercent = 1
	// Use above veryBusyPercent is judged over half a second, and not over -wd:timeout, so it is noticed sooner.
	veryBusyPercent = 25
	// The CPU time of a scan that is shorter than briefScan is too little to matter.
	briefScan = 10 * time.Millisecond
)

// A cpuMeter adds up the CPU time that has lately been used beyond some percentage.
type cpuMeter struct{ excess time.Duration }

// add takes a sample, and reports whether the excess now amounts to more than percent of window. A single burst, such
// as a garbage collection, is therefore not enough.
func (c *cpuMeter) add(used, elapsed, window time.Duration, percent int) bool {
	c.excess = max(c.excess+used-percentOf(elapsed, percent), 0)
	if c.excess <= percentOf(window, percent) {
		return false
	}
	c.excess = 0
	return true
}

func percentOf(d time.Duration, percent int) time.Duration { return d * time.Duration(percent) / 100 }

// activity tracks what the application does besides completing operations.
type activity struct {
	// cpu is the CPU time that the process had used by sampledAt.
	cpu, sampledAt  time.Duration
	overall, recent cpuMeter
	// busyAt is when the application last used a CPU or a GPU, or Sluice had local work of its own.
	// veryBusyAt comes from the recent meter, which notices a computation sooner.
	busyAt, veryBusyAt time.Duration
	// CPU time does not count as the application's while any call of scan runs, nor before ignoreCPUUntil.
	scans          int
	ignoreCPUUntil time.Duration
	// waitsBegun is Waits.Begun, which last changed at lastWaitAt.
	waitsBegun uint64
	lastWaitAt time.Duration
	// noWaitersAt is the last time at which no goroutine waited inside Sluice.
	noWaitersAt time.Duration
}

// scan runs f, which goes through the rank's operations or goroutines, on another goroutine. If it
// takes long, neither it nor the garbage collection after it counts as the application's work.
func (m *Monitor) scan(f func()) {
	a, began := &m.activity, m.now
	a.scans++
	m.spawn(func() {
		f()
		m.post(func() {
			a.scans--
			if took := m.now - began; took >= briefScan {
				a.ignoreCPUUntil = max(a.ignoreCPUUntil, m.now+took)
			}
		})
	})
}

func (m *Monitor) measureActivity(s snapshot.Snapshot) {
	a := &m.activity
	share := func(percent int) int { return max(percent/m.ranksPerCore(), minBusyPercent) }
	cpu := m.config.ProcessorTime()
	used, elapsed := cpu-a.cpu, m.now-a.sampledAt
	if a.scans > 0 || a.sampledAt < a.ignoreCPUUntil {
		used = 0
	}
	a.cpu, a.sampledAt = cpu, m.now
	busy := a.overall.add(used, elapsed, m.config.Timeout, share(busyPercent))
	veryBusy := a.recent.add(used, elapsed, time.Second/2, share(veryBusyPercent))
	if veryBusy {
		a.veryBusyAt = m.now
	}
	// NVML does not show the application's copies, so work on a stream counts unless it may be waiting for Sluice.
	onGPU := slices.ContainsFunc(s.GPUs, func(g snapshot.GPU) bool { return g.Computing && (!g.Idle || !g.Held) || g.Calls.Pending })
	// Sluice's own work, and anything that has caused a warning, are left to more specific detectors.
	if busy || onGPU || s.GPU.Pending || s.Copier.Pending || len(m.findings.warned) > 0 {
		a.busyAt = m.now
	}
	if s.Waits.Begun != a.waitsBegun {
		a.waitsBegun, a.lastWaitAt = s.Waits.Begun, m.now
	}
	if s.Waiters() == 0 {
		a.noWaitersAt = m.now
	}
}

// stillTime returns how long the rank has made no progress, as far as the application can be blamed for that. It is 0
// while the rank may be waiting for a link or for its lock instead.
func (m *Monitor) stillTime() time.Duration {
	if m.lock.held > 0 || slices.ContainsFunc(m.detector.SuspectLinks(), m.linkHasNoVerdict) {
		return 0
	}
	return m.detector.Still(m.now)
}

// idleTime returns the part of stillTime since the application last computed. It uses the recent meter too, because
// "sluice status" does not wait for -wd:timeout.
func (m *Monitor) idleTime() time.Duration {
	return min(m.stillTime(), m.now-max(m.activity.busyAt, m.activity.veryBusyAt))
}

// describeActivity returns the rank's activity, without the count of its goroutines.
func (m *Monitor) describeActivity(s snapshot.Snapshot) *detect.Activity {
	m.measureActivity(s)
	a := &m.activity
	return &detect.Activity{
		Quiet: min(m.stillTime(), m.now-a.busyAt), Waited: m.now - a.noWaitersAt, SinceLastWait: m.now - a.lastWaitAt,
		Streams: slices.ContainsFunc(s.GPUs, func(g snapshot.GPU) bool { return g.Computing }),
	}
}
