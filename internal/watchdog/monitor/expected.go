package monitor

import (
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
)

// timeExpected fills in how long each of the rank's expected operations has been the first of its queue.
func (m *Monitor) timeExpected(expected []snapshot.Expected) {
	if len(expected) == 0 {
		m.expectedSince = nil
		return
	}
	since := make(map[uint64]time.Duration, len(expected))
	for i := range expected {
		e := &expected[i]
		began, known := m.expectedSince[e.Number]
		if !known {
			began = m.now
		}
		since[e.Number], e.Waited = began, m.now-began
	}
	m.expectedSince = since
}
