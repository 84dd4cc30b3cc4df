package monitor

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

// A rank that has waited for long says so in its dossier. The coordinator then holds an
// inquiry, in which every rank describes its application's activity, and detect.Backstop
// judges the whole job.

// A standstill is the coordinator's part in that.
type standstill struct {
	// warned is set from the warning to the standstill's end.
	warned bool
	// Nothing can come of an inquiry before next.
	next time.Duration
	// remedies counts those since the job last did anything. The latest was at remedyAt.
	remedies int
	remedyAt time.Duration
}

// mostRemedies allows for a refused submit that is tried again, and then for failing user events.
const mostRemedies = 4

func (m *Monitor) backstop() detect.Backstop {
	return detect.Backstop{Timeout: m.config.Timeout, Idle: m.config.Idle}
}

// suspectStandstill fills in the dossier's Waiting and NeedsRemedy.
func (m *Monitor) suspectStandstill(s snapshot.Snapshot) (waiting, needsRemedy bool) {
	still, closing := m.detector.Still(m.now), s.ClosedAt != ""
	// If the job waits only in Close, then the coordinator does too.
	waits := s.Waiters() > 0 || closing && m.coordinator() == m.rank
	waiting = waits && still >= m.config.Timeout || m.config.Idle > 0 && s.Unfinished > 0 && still >= m.config.Idle
	needsRemedy = (s.Waits.AtLimit > 0 || closing && s.Waiters() > 0) && still >= m.backstop().Patience()
	return waiting, needsRemedy
}

func (m *Monitor) noteStandstill(before, now dossier) {
	if before.Waiting && !now.Waiting {
		m.clearStandstill()
	}
	if now.NeedsRemedy && !before.NeedsRemedy {
		m.standstill.next = min(m.standstill.next, m.now+hearingTime)
	}
}

func (m *Monitor) reviewStandstill() {
	for _, d := range m.review.dossiers {
		if (d.Waiting || d.NeedsRemedy) && m.now >= m.standstill.next {
			m.inquire(snapshot.Finding{Cause: watchdog.AppStalled})
			return
		}
	}
}

// judgeStandstill acts on the ranks' answers, and reports whether they call for a report.
func (m *Monitor) judgeStandstill(q *inquiry) bool {
	q.snapshots = slices.DeleteFunc(q.snapshots, func(s snapshot.Snapshot) bool { return m.court.evicted[s.Rank] })
	if len(q.absent) > 0 || len(q.snapshots) == 0 {
		// A rank that has not answered may be at work, and is watched for that anyway.
		m.standstill.next = m.now + m.backstop().Patience()
		return false
	}
	for _, a := range q.activities {
		if min(a.Quiet, a.SinceLastWait) < m.now-m.standstill.remedyAt {
			m.standstill.remedies = 0
		}
	}
	j := m.backstop().Judge(q.snapshots, q.activities, m.standstill.remedies < mostRemedies)
	m.standstill.next = m.now + max(j.Again, hearingTime+speechTime)
	switch j.Remedy {
	case snapshot.KeepWaiting:
	case snapshot.CountGoroutines:
		m.open(&inquiry{finding: q.finding, countsGoroutines: true})
	case snapshot.FailUserEvents, snapshot.RefuseSubmits:
		m.standstill.remedies, m.standstill.remedyAt = m.standstill.remedies+1, m.now
		for _, s := range q.snapshots {
			if s.Rank == m.rank {
				m.onRemedy(j.Remedy)
			} else {
				m.probe(s.Rank).line.send(message{Remedy: j.Remedy})
			}
		}
	case snapshot.Report:
		q.finding = j.Finding
		q.finding.Warning = q.finding.Warning || m.config.Action == Warn
		q.finding.Evidence = m.unsearched()
		return !q.finding.Warning || !m.standstill.warned
	}
	return false
}

func (m *Monitor) onRemedy(remedy snapshot.Remedy) { m.spawn(func() { m.config.Remedy(remedy) }) }

func (m *Monitor) warnOfStandstill(f snapshot.Finding, report *watchdog.Report) {
	outlook := "the application may yet go on, so the job keeps waiting; -wd:idle TIME would end it"
	switch {
	case m.config.Action == Warn:
		outlook = "-wd:action warn keeps waiting, whatever -wd:idle says"
	case m.config.Idle > 0:
		outlook = fmt.Sprintf("it becomes a verdict at -wd:idle %v", m.config.Idle)
	}
	m.standstill.warned, f.Culprits = true, report.Culprits
	m.sayWarning(f, fmt.Sprintf("nothing has finished on any rank, looks like %s of %s; %s", report.Cause, watchdog.NameRanks(report.Culprits), outlook), report.Details())
}

func (m *Monitor) clearStandstill() {
	if m.standstill.warned {
		m.standstill = standstill{}
		m.config.Recorder.Clear(watchdog.AppStalled, nil)
		m.say("sluice: cleared: the job is making progress again\n")
	}
}
