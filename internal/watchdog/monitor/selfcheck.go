package monitor

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// lockInterval is how often the rank's lock is tried.
const lockInterval = time.Second

// A lockWatch finds a rank whose lock stays held. Its peers would see a link that takes no
// data, so it tells them that it knows better.
type lockWatch struct {
	// trying is set until the goroutine that was started at triedAt has had the lock.
	trying  atomic.Bool
	triedAt time.Duration
	held    time.Duration
}

func (m *Monitor) watchLock() {
	w := &m.lock
	w.held = 0
	switch {
	case w.trying.Load():
		w.held = m.now - w.triedAt
	case m.now-w.triedAt >= min(lockInterval, m.config.Warn/4):
		w.trying.Store(true)
		w.triedAt = m.now
		// Close must not wait for this one.
		go func() {
			m.config.TouchLock()
			w.trying.Store(false)
		}()
	}
}

func (m *Monitor) judgeLock() []snapshot.Finding {
	held := m.lock.held
	if held < m.config.warnTime() {
		return nil
	}
	return []snapshot.Finding{{
		Cause: watchdog.LockHeld, Culprits: []int{m.rank}, Stalled: held, Warning: held < m.config.Timeout,
		Evidence: fmt.Sprintf("rank %d answers, but the lock that guards its operations stays held, so it can neither send nor receive", m.rank),
	}}
}
