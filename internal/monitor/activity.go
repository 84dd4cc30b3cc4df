package monitor

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/detect"
)

// A process computes if it uses more than busyPercent of its share of a core, and more than
// leastBusyPercent of a whole one. An idle rank's own watchdog uses a quarter of the latter.
const (
	busyPercent      = 5
	leastBusyPercent = 1
)

// An activityWatch follows what the application does besides completing operations.
type activityWatch struct {
	// cpu is the process's processor time at the look that was at lookedAt. excess is how much of
	// it has lately been beyond an idle process's, so that a single burst does not count as work.
	cpu, lookedAt, excess time.Duration
	// busyAt is when the application last used a CPU or a GPU, or Sluice had local work of its own.
	busyAt time.Duration
	// burstAt is also moved by a single burst.
	burstAt time.Duration
	// begun is from detect.Waits, and last changed at begunAt. At noWaitersAt nobody waited.
	begun                uint64
	begunAt, noWaitersAt time.Duration
	streams              bool
}

func (m *Monitor) watchActivity(s detect.Snapshot) {
	a := &m.activity
	percent := max(busyPercent/time.Duration(m.crowding()), leastBusyPercent)
	cpu := m.config.ProcessorTime()
	beyondIdle := cpu - a.cpu - (m.now-a.lookedAt)*percent/100
	if beyondIdle > tickInterval*percent/100 {
		a.burstAt = m.now
	}
	a.excess = max(a.excess+beyondIdle, 0)
	a.cpu, a.lookedAt = cpu, m.now
	computes := a.excess > m.config.Timeout*percent/100
	if computes {
		a.excess = 0
	}
	// The last three have detectors of their own, which know the cause better.
	onGPU := slices.ContainsFunc(s.GPUs, func(g detect.GPU) bool { return g.Computing && !g.Idle || g.Calls.Pending })
	if computes || onGPU || s.GPU.Pending || s.Copier.Pending || len(m.court.warned) > 0 {
		a.busyAt = m.now
	}
	a.streams = slices.ContainsFunc(s.GPUs, func(g detect.GPU) bool { return g.Computing })
	if s.Waits.Begun != a.begun {
		a.begun, a.begunAt = s.Waits.Begun, m.now
	}
	if s.Waiters() == 0 {
		a.noWaitersAt = m.now
	}
}

// idle is for those who look at a job for themselves, and would rather miss a standstill for a
// moment than mistake a computation for one.
func (m *Monitor) idle() time.Duration {
	return min(m.still(), m.now-max(m.activity.busyAt, m.activity.burstAt))
}

// describeActivity leaves out the goroutines.
func (m *Monitor) describeActivity(s detect.Snapshot) *detect.Activity {
	m.watchActivity(s)
	a := &m.activity
	return &detect.Activity{Quiet: min(m.still(), m.now-a.busyAt), Waited: m.now - a.noWaitersAt, Settled: m.now - a.begunAt, Streams: a.streams}
}
