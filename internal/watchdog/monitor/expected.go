package monitor

import (
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
)

// partnerDelay is how long an expected send or receive waits before its partner is probed, and how long the partner must
// then have been in Close. That gives the partner's last frames time to arrive.
const partnerDelay = time.Second

// timeExpected fills in how long each of the rank's expected operations has been the first of its queue, and whether its
// partner has called Close. A rank that is in Close itself needs no partner, since Close fails what stays unmatched.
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
		if p := m.probes[e.Partner]; p != nil && p.closeSeenAt > 0 && m.state.ClosedAt == "" {
			e.PartnerClosed = e.Limit != snapshot.NoLimit && min(e.Waited, m.now-p.closeSeenAt) >= partnerDelay
		}
	}
	m.expectedSince = since
}

// latePartners returns the ranks to probe, to learn whether they have called Close.
func (m *Monitor) latePartners(expected []snapshot.Expected) (ranks []int) {
	for _, e := range expected {
		if e.Partner >= 0 && e.Partner != m.rank && e.Limit != snapshot.NoLimit && e.Waited >= partnerDelay {
			ranks = append(ranks, e.Partner)
		}
	}
	return ranks
}
