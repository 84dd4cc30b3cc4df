package monitor

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// A signOfLife says that data or a message came from a rank some time ago. A rank that is silent to
// one monitor may still be reaching others. They reply with a signOfLife when they are asked about the
// silence, which then counts only from the latest such sign.
type signOfLife struct {
	Rank int
	Ago  time.Duration
}

// refutation returns the sign of life with which this rank can refute a finding, or nil.
func (m *Monitor) refutation(f *snapshot.Finding) *signOfLife {
	if f == nil || f.Cause != watchdog.PeerStalled || len(f.Culprits) != 1 {
		return nil
	}
	rank := f.Culprits[0]
	at := max(m.detector.LastDataAt(rank), m.conns.heardAt[rank])
	// What a rank sent just before it stopped is about as old as the silence.
	if at == 0 || m.now-at >= f.Stalled/2 {
		return nil
	}
	// Data from before or during this rank's own suspension is older than its clock says.
	if m.resumedAt > 0 && at < m.resumedAt+snapshot.LongestGap {
		return nil
	}
	return &signOfLife{Rank: rank, Ago: m.now - at}
}

func (m *Monitor) onSignOfLife(s signOfLife) {
	if p := m.probes[s.Rank]; p != nil {
		p.result.HeardByOthersAt = max(p.result.HeardByOthersAt, m.now-s.Ago)
	}
	if q := m.inquiry; q != nil && q.finding.Cause == watchdog.PeerStalled && slices.Contains(q.finding.Culprits, s.Rank) {
		m.inquiry = nil
		// The rank that made the finding is at the other end of one of the conns.
		m.broadcast(message{Alive: &s}, nil)
	}
}
