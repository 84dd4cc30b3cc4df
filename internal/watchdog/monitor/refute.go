package monitor

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// A rank that is silent to one watchdog may be sending data or watchdog messages to other ranks all
// the while. One of those says so when it is asked about the silence, which then counts only from
// the latest of them on.

// A sighting says that data or a message came from a rank some time ago.
type sighting struct {
	Rank int
	Ago  time.Duration
}

// vouch answers a finding that this rank can refute, and reports whether it did.
func (m *Monitor) vouch(to *line, f *snapshot.Finding) bool {
	if f == nil || f.Cause != watchdog.PeerStalled || len(f.Culprits) != 1 {
		return false
	}
	ago, ever := m.detector.SinceData(m.now, f.Culprits[0])
	if at, heard := m.peers.heard[f.Culprits[0]]; heard && (!ever || m.now-at < ago) {
		ago, ever = m.now-at, true
	}
	// What a rank sent just before it stopped is about as old as the silence.
	if !ever || ago >= f.Stalled/2 {
		return false
	}
	// Data from before or during this rank's own suspension is older than its clock says.
	if m.resumed > 0 && m.now-ago < m.resumed+longestTick {
		return false
	}
	to.send(message{Alive: &sighting{Rank: f.Culprits[0], Ago: ago}})
	return true
}

func (m *Monitor) onSighting(s sighting) {
	if p := m.probes[s.Rank]; p != nil {
		p.result.Vouched = max(p.result.Vouched, m.now-s.Ago)
	}
	q := m.court.inquiry
	if q == nil || q.finding.Cause != watchdog.PeerStalled || !slices.Contains(q.finding.Culprits, s.Rank) {
		return
	}
	// The rank that made the finding is on one of the lines.
	m.court.inquiry = nil
	for l := range m.lines {
		l.send(message{Alive: &s})
	}
}
