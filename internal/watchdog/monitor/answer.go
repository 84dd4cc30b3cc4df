package monitor

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/internal/watchdog/stacks"
	"github.com/sluice/sluice/watchdog"
)

// operationsPerWait is how many operations of each kind of wait a snapshot describes.
const operationsPerWait = 4

// A query asks a rank for a snapshot that is relevant to a finding. Without a finding, it asks for stacks.
type query struct {
	Inquiry         int
	Finding         *snapshot.Finding `json:",omitempty"`
	CountGoroutines bool              `json:",omitempty"`
}

type answer struct {
	Inquiry  int
	Snapshot *snapshot.Snapshot `json:",omitempty"`
	Activity *detect.Activity   `json:",omitempty"`
	Stacks   []watchdog.Stack   `json:",omitempty"`
}

func (m *Monitor) onQuery(from *conn, q query) {
	m.shareProofs(from)
	if sign := m.refutation(q.Finding); sign != nil {
		from.send(message{Alive: sign})
	}
	// If a lower rank runs an inquiry too, this rank drops its own, or both might print a report. If the lower rank's
	// verdict does not cover this rank's finding, the finding is forwarded again.
	if f := q.Finding; from.rank < m.rank && f != nil && f.Cause != watchdog.AppStalled && f.Cause != watchdog.Deadlock {
		m.inquiry = nil
		m.findings.yieldUntil = m.now + snapshotTimeout + detailsTimeout
	}
	m.answer(q, func(a answer) { from.send(message{Answer: &a}) })
}

// answer calls reply on another goroutine, since a scan of the ledger or a stack dump may take long.
func (m *Monitor) answer(q query, reply func(answer)) {
	f := q.Finding
	if f == nil {
		m.scan(func() { reply(answer{Inquiry: q.Inquiry, Stacks: stacks.Summarize(stacks.All())}) })
		return
	}
	s := m.snapshot()
	s.Links = linksFor(f, s.Links)
	s.Still = m.stillTime()
	for _, rank := range f.Culprits {
		if p := m.probes[rank]; p != nil && p.state != nil {
			s.Seen = append(s.Seen, p.lastState(m.now))
		}
	}
	var activity *detect.Activity
	if f.Cause == watchdog.AppStalled {
		activity = m.describeActivity(s)
	} else {
		// Give this inquiry time to end, rather than ask for another.
		m.findings.retryAt = m.now + snapshotTimeout + detailsTimeout + forwardTimeout
	}
	m.scan(func() {
		if activity != nil && q.CountGoroutines {
			activity.Goroutines = stacks.Count()
		}
		if m.config.Flush != nil {
			m.config.Flush()
			s.LastCall, s.LastCallAt = m.config.Ledger.LastExpected()
		}
		m.config.Ledger.DescribePending(&s, operationsPerWait, f.Culprits, f.Group)
		if f.Cause == watchdog.Deadlock {
			waiting := sync.OnceValue(stacks.Waiting)
			m.config.Ledger.ConfirmCycle(&s, f.Cycle, func(goroutine uint64) bool { return waiting()[goroutine] })
		}
		if snapshot.IsLinkFault(f.Cause) && slices.Contains(f.Culprits, m.rank) {
			s.Evidence = m.describeLinks(f)
		}
		reply(answer{Inquiry: q.Inquiry, Snapshot: &s, Activity: activity})
	})
}

// linksFor returns the little that detect.Compose needs to know of a rank's links.
func linksFor(f *snapshot.Finding, links []snapshot.Link) (needed []snapshot.Link) {
	for _, l := range links {
		switch {
		case (l.GPUDirect || l.FailedLocally()) && slices.Contains(f.Culprits, l.Peer):
			needed = append(needed, l)
		case f.Cause == watchdog.OBCount && l.Working():
			// One such lane shows that the pool is not starved.
			return []snapshot.Link{{Peer: l.Peer, Lanes: countsOnly(l.Lanes)}}
		}
	}
	return needed
}

// describeLinks describes this rank's end of the link that a finding is about.
func (m *Monitor) describeLinks(f *snapshot.Finding) (evidence []string) {
	for _, rank := range f.Culprits {
		if describe := m.config.Ledger.Link(rank).Inspect.Load(); describe != nil {
			text := (*describe)()
			if main := m.config.Ledger.View(rank).Lane(snapshot.MainLane); main.Reconnecting {
				text = "reconnecting"
				if outage := detect.DescribeOutage(main); !strings.HasSuffix(f.Evidence, outage) {
					text += " after: " + outage
				}
			}
			evidence = append(evidence, fmt.Sprintf("rank %d's end, on %s: %s", m.rank, m.config.Contacts[m.rank].Host, text))
		}
	}
	return evidence
}

// A signOfLife says that data or a message came from a rank some time ago. A rank that is silent to one monitor may
// still be reaching others. When those are asked about the silence they reply with a signOfLife, and the silence then
// counts only from the latest one.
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
	// Ignore old signs, which the rank may have sent just before it stopped.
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
		// The inquiry does not record which rank made the finding, so send this to all connected ranks.
		m.broadcast(message{Alive: &s}, nil)
	}
}
