package monitor

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/watchdog"
)

const (
	// lockInterval is how often the rank's lock is tried.
	lockInterval = time.Second
	// shortageTime is how long connections must keep failing for lack of a descriptor before
	// that is a finding. The application may be about to close some.
	shortageTime = time.Second
)

// A lockCheck measures how long the rank's lock has been held. A rank sends no data meanwhile, so its pongs say that
// the lock is held, or its peers would blame their links.
type lockCheck struct {
	// trying is set until the goroutine that was started at triedAt has had the lock.
	trying        atomic.Bool
	triedAt, held time.Duration
}

func (m *Monitor) checkLock() {
	c := &m.lock
	c.held = 0
	switch {
	case c.trying.Load():
		c.held = m.now - c.triedAt
	case m.now-c.triedAt >= min(lockInterval, m.config.Warn/4):
		c.trying.Store(true)
		c.triedAt = m.now
		go func() { // Close must not wait for this goroutine.
			m.config.TouchLock()
			c.trying.Store(false)
		}()
	}
}

func (m *Monitor) lockFindings() []snapshot.Finding {
	held := m.lock.held
	if held < m.config.warnTime() {
		return nil
	}
	return []snapshot.Finding{{
		Cause: watchdog.LockHeld, Culprits: []int{m.rank}, Stalled: held, Warning: held < m.config.Timeout,
		Evidence: fmt.Sprintf("rank %d answers, but the lock that guards its operations stays held, so it can neither send nor receive", m.rank),
	}}
}

// An fdShortage tracks the calls that fail for lack of a file descriptor.
type fdShortage struct {
	failed atomic.Bool
	// first and last are the times of the first and the latest failure, or 0 while there is no shortage.
	first, last time.Duration
}

// NoteFDShortage records that a connection could not be made for lack of a descriptor. It never blocks.
func (m *Monitor) NoteFDShortage(error) { m.shortage.failed.Store(true) }

func (m *Monitor) shortageFindings() []snapshot.Finding {
	s := &m.shortage
	if m.now-s.last > shortageTime {
		s.first, s.last = 0, 0
	}
	failed := s.failed.Swap(false)
	if failed {
		s.first, s.last = cmp.Or(s.first, m.now), m.now
	}
	if s.last-s.first < shortageTime {
		return nil
	}
	return []snapshot.Finding{{
		Cause: watchdog.FDLimit, Culprits: []int{m.rank}, Stalled: m.now - s.first,
		Evidence: fmt.Sprintf("rank %d cannot open a connection: it has all of its %d file descriptors in use", m.rank, transport.DescriptorLimit()),
	}}
}
