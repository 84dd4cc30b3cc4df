package monitor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

const (
	// maxRemedies limits the remedies in a row. It is enough to refuse a submit and its retries, and then fail user
	// events.
	maxRemedies = 4
	// settleTime is the least time before the next inquiry into a standstill. The ranks notice what
	// a verdict or a remedy has changed only at their next sample.
	settleTime = detailsTimeout + deliveryTimeout
)

// standstill is the coordinator's state for a job that may be standing still. A rank that has waited for a long time
// says so in its summary. The coordinator then runs an inquiry, in which every rank describes its application's
// activity, and detect.StandstillPolicy decides for the whole job.
type standstill struct {
	// warned is set from the warning until the standstill ends.
	warned bool
	// An inquiry before nextInquiry would find nothing new.
	nextInquiry time.Duration
	// remedies counts the remedies tried since the job last did anything. The latest was at remedyAt.
	remedies int
	remedyAt time.Duration
	// orphans are those that the latest inquiry found.
	orphans []detect.Orphan
}

func (m *Monitor) standstillPolicy() detect.StandstillPolicy {
	return detect.StandstillPolicy{Timeout: m.config.Timeout, Idle: m.config.Idle}
}

// suspectStandstill returns the values of Waiting and NeedsRemedy for this rank's summary.
func (m *Monitor) suspectStandstill(s snapshot.Snapshot) (waiting, needsRemedy bool) {
	still, closing := m.detector.Still(m.now), s.ClosedAt != ""
	// If all ranks wait only in Close, then the coordinator does too, so only its Close needs to count.
	waits := s.Waiters() > 0 || closing && m.coordinatorRank() == m.rank
	waiting = waits && still >= m.config.Timeout || m.config.Idle > 0 && s.Unfinished > 0 && still >= m.config.Idle
	needsRemedy = (s.Waits.AtLimit > 0 || closing && s.Waiters() > 0) && still >= m.standstillPolicy().RemedyDelay()
	return waiting, needsRemedy
}

func (m *Monitor) checkStandstill() {
	for _, s := range m.coordinator.summaries {
		if (s.Waiting || s.NeedsRemedy || s.Overdue) && m.now >= m.standstill.nextInquiry {
			m.startInquiry(&inquiry{finding: snapshot.Finding{Cause: watchdog.AppStalled}})
			return
		}
	}
}

// decideStandstill acts on the ranks' answers, and reports whether they call for a report.
func (m *Monitor) decideStandstill(q *inquiry) bool {
	st := &m.standstill
	q.snapshots = slices.DeleteFunc(q.snapshots, func(s snapshot.Snapshot) bool { return m.verdicts.removed[s.Rank] })
	if len(q.unanswered) > 0 || len(q.snapshots) == 0 {
		// A rank that has not answered may be at work. If it is stalled, its probe finds that.
		st.nextInquiry = m.now + m.standstillPolicy().RemedyDelay()
		return false
	}
	for _, a := range q.activities {
		if min(a.Quiet, a.SinceLastWait) < m.now-st.remedyAt {
			st.remedies = 0
		}
	}
	d := m.standstillPolicy().Decide(q.snapshots, q.activities, st.remedies < maxRemedies)
	earlier := st.orphans
	st.orphans = detect.FindOrphans(q.snapshots)
	switch {
	case slices.ContainsFunc(st.orphans, func(o detect.Orphan) bool { return slices.Contains(earlier, o) }):
		d = detect.Decision{Remedy: snapshot.Report, Finding: snapshot.Finding{Cause: watchdog.AppStalled, Overdue: true}, RecheckIn: m.config.Timeout}
	case len(st.orphans) > 0:
		d.RecheckIn = 0
	}
	st.nextInquiry = m.now + max(d.RecheckIn, settleTime)
	switch d.Remedy {
	case snapshot.KeepWaiting:
	case snapshot.CountGoroutines:
		m.startInquiry(&inquiry{finding: q.finding, countsGoroutines: true})
	case snapshot.FailUserEvents, snapshot.RefuseSubmits:
		st.remedies++
		st.remedyAt = m.now
		for _, s := range q.snapshots {
			m.sendTo(s.Rank, message{Remedy: d.Remedy})
		}
	case snapshot.Report:
		q.finding = d.Finding
		q.finding.Warning = q.finding.Warning || m.config.Action == flags.ActionWarn
		q.finding.Evidence = cmp.Or(d.Finding.Evidence, m.coordinator.describeUnsearched())
		return !q.finding.Warning || !st.warned
	}
	return false
}

func (m *Monitor) warnOfStandstill(q *inquiry) {
	f, report, limit := q.finding, q.report, detect.NearestLimit(q.snapshots)
	outlook := "the application may still continue, so the job keeps waiting; -wd:idle TIME would end it"
	switch {
	case m.config.Action == flags.ActionWarn:
		outlook = "-wd:action warn keeps waiting, even past -wd:idle"
	case limit != snapshot.NoLimit && (m.config.Idle == 0 || limit < m.config.Idle):
		outlook = fmt.Sprintf("it becomes a verdict once the operation has waited for %v", limit)
	case m.config.Idle > 0:
		outlook = fmt.Sprintf("it becomes a verdict at -wd:idle %v", m.config.Idle)
	}
	m.standstill.warned = true
	f.Culprits = report.Culprits
	m.printWarning(f, fmt.Sprintf("nothing has finished on any rank, looks like %s of %s; %s", report.Cause, watchdog.NameRanks(report.Culprits), outlook), report.Details())
}

func (m *Monitor) clearStandstill() {
	if m.standstill.warned {
		m.standstill = standstill{}
		m.config.Recorder.Clear(watchdog.AppStalled, nil)
		m.printf("sluice: cleared: the job is making progress again\n")
	}
}
