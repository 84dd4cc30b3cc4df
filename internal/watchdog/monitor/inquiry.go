package monitor

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

const (
	// snapshotTimeout is how long an inquiry waits for the ranks' snapshots.
	snapshotTimeout = 500 * time.Millisecond
	// An inquiry into a standstill or a deadlock waits extraTime more for an answer that it needs, since a rank must go
	// through all its goroutines or operations to answer.
	extraTime = 10 * time.Second
	// detailsTimeout is how long the report then waits for its culprits' stacks or exit statuses.
	detailsTimeout = 250 * time.Millisecond
	// stacksTimeout replaces it for a standstill, whose report is mostly stacks, of which there may be very many.
	stacksTimeout = 3 * time.Second
	// shownRefusals is how many refusing ranks a report describes.
	shownRefusals = 4
)

// An inquiry has two rounds. First it asks every rank for a snapshot, and composes the report from
// them. Then it asks the culprits for their stacks.
type inquiry struct {
	number           int
	finding          snapshot.Finding
	countsGoroutines bool
	// unanswered holds the ranks that have yet to answer in this round, which ends at deadline.
	unanswered  map[int]bool
	deadline    time.Duration
	inExtraTime bool
	snapshots   []snapshot.Snapshot
	// activities holds the answers about a standstill, by rank.
	activities map[int]detect.Activity
	// report is nil in the first round.
	report *watchdog.Report
}

// busyInquiring reports whether an inquiry is under way that a new finding must wait for. A new finding replaces an
// inquiry that is about a standstill or is in its extraTime, because that can be repeated later.
func (m *Monitor) busyInquiring() bool {
	return m.inquiry != nil && m.inquiry.finding.Cause != watchdog.AppStalled && !m.inquiry.inExtraTime
}

// canAnswer reports whether a rank is worth asking about a finding.
func (m *Monitor) canAnswer(rank int, f snapshot.Finding) bool {
	return !m.verdicts.lost[rank] && !m.foundLost(rank) && (!isRankFault(f.Cause) || !slices.Contains(f.Culprits, rank))
}

func (m *Monitor) startInquiry(q *inquiry) {
	m.inquiries++
	q.number = m.inquiries
	q.deadline = m.now + snapshotTimeout
	q.unanswered, q.activities = map[int]bool{}, map[int]detect.Activity{}
	m.inquiry = q
	f := q.finding // The queries need a copy that does not change.
	for rank := range m.ranks {
		switch {
		case rank == m.rank || m.canAnswer(rank, f):
			m.ask(rank, &f)
		case f.Cause == watchdog.PeerLost && !m.verdicts.lost[rank] && !slices.Contains(f.Culprits, rank):
			// That rank has been found lost too, and advanceInquiry adds it to the culprits.
			q.unanswered[rank] = true
		}
	}
}

func (m *Monitor) ask(rank int, f *snapshot.Finding) {
	m.inquiry.unanswered[rank] = true
	asked := query{Inquiry: m.inquiry.number, Finding: f, CountGoroutines: m.inquiry.countsGoroutines}
	if rank == m.rank {
		m.answer(asked, func(a answer) { m.post(func() { m.onAnswer(rank, a) }) })
	} else {
		m.sendTo(rank, message{Query: &asked})
	}
}

// onAnswer ignores an answer that belongs to an earlier inquiry or round, or that is a repeat.
func (m *Monitor) onAnswer(rank int, a answer) {
	q := m.inquiry
	if q == nil || q.number != a.Inquiry || !q.unanswered[rank] || (q.report == nil) != (a.Snapshot != nil) {
		return
	}
	delete(q.unanswered, rank)
	if q.report == nil {
		q.snapshots = append(q.snapshots, *a.Snapshot)
		if a.Activity != nil {
			q.activities[rank] = *a.Activity
		}
	} else {
		detect.AddStacks(q.report, rank, a.Stacks)
	}
	m.advanceInquiry()
}

// advanceInquiry ends the current round if every living rank has answered or its time is up.
func (m *Monitor) advanceInquiry() {
	q := m.inquiry
	for rank := range q.unanswered {
		if m.foundLost(rank) {
			delete(q.unanswered, rank)
			if q.finding.Cause == watchdog.PeerLost && q.report == nil {
				q.finding.Culprits = snapshot.Union(q.finding.Culprits, []int{rank})
			}
		}
	}
	// The inquiry always waits for this rank's own snapshot, however long that takes.
	if q.report == nil && !q.unanswered[m.rank] && (len(q.unanswered) == 0 || m.now >= q.deadline) {
		m.composeReport(q)
	}
	if q.report == nil {
		return
	}
	fatesKnown := m.describeSuspects(q.report)
	if len(q.unanswered) == 0 && fatesKnown || m.now >= q.deadline {
		m.finishInquiry(q)
	}
}

// composeReport ends the first round. It sets q.report and begins the second round, unless it
// gives the inquiry extra time, or drops it because the finding no longer holds.
func (m *Monitor) composeReport(q *inquiry) {
	m.preferDeath(q)
	cause := q.finding.Cause
	needsMore := len(q.unanswered) > 0 &&
		(cause == watchdog.AppStalled || cause == watchdog.Deadlock && detect.Compose(q.finding, m.ranks, q.snapshots) == nil)
	q.inExtraTime = needsMore && !q.inExtraTime
	if q.inExtraTime {
		q.deadline = m.now + extraTime
		return
	}
	m.inquiry = nil // Deciding on a standstill may start the next inquiry.
	needsReport := cause != watchdog.AppStalled || m.decideStandstill(q)
	if needsReport {
		q.report = detect.Compose(q.finding, m.ranks, q.snapshots)
	}
	if q.report == nil {
		if cause == watchdog.Deadlock {
			m.coordinator.openCycle = nil
		}
		return
	}
	m.inquiry = q
	q.report.Evidence = append(q.report.Evidence, m.describeUnanswered(q)...)
	clear(q.unanswered)
	q.deadline = m.now + detailsTimeout
	if cause == watchdog.AppStalled {
		q.deadline = m.now + stacksTimeout
	}
	for _, suspect := range q.report.Suspects {
		// A stack dump waits for every thread, and the one that holds the lock may be stuck in the kernel.
		if q.report.Cause != watchdog.LockHeld && slices.ContainsFunc(q.snapshots, func(s snapshot.Snapshot) bool { return s.Rank == suspect.Rank }) {
			m.ask(suspect.Rank, nil)
		}
	}
}

// describeUnanswered names the ranks that sent no snapshot, and describes the first few whose
// addresses refuse. It leaves out the refusals of culprits, which the finding already has.
func (m *Monitor) describeUnanswered(q *inquiry) []string {
	ranks := slices.Sorted(maps.Keys(q.unanswered))
	if len(ranks) == 0 {
		return nil
	}
	evidence := []string{"no answer in time from " + watchdog.NameRanks(ranks)}
	for _, rank := range ranks {
		if p := m.probes[rank]; p != nil && p.refusal != nil && len(evidence) <= shownRefusals && !slices.Contains(q.finding.Culprits, rank) {
			evidence = append(evidence, detect.DescribeRefusal(m.rank, rank, p.refusal.Error()))
		}
	}
	return evidence
}

// describeSuspects fills in where the culprits run and how their processes ended. It reports false while the launcher
// has yet to say how a lost culprit ended.
func (m *Monitor) describeSuspects(report *watchdog.Report) (fatesKnown bool) {
	fatesKnown = true
	for i := range report.Suspects {
		s := &report.Suspects[i]
		m.locate(s)
		fate, ended := m.config.Launcher.Fate(s.Rank)
		s.Fate = fate
		fatesKnown = fatesKnown && (ended || report.Cause != watchdog.PeerLost)
	}
	return fatesKnown
}

func (m *Monitor) locate(s *watchdog.Suspect) {
	contact := &m.config.Contacts[s.Rank]
	s.Host, s.SlurmNode, s.PID = contact.Host, contact.SlurmNode, contact.PID
}

// finishInquiry ends the second round, with a warning or a verdict.
func (m *Monitor) finishInquiry(q *inquiry) {
	m.inquiry = nil
	r := q.report
	if len(q.unanswered) > 0 && (r.Cause == watchdog.AppStalled || r.Cause == watchdog.Deadlock || r.Cause == watchdog.Unknown) {
		r.Evidence = append(r.Evidence, "no stacks in time from "+watchdog.NameRanks(slices.Sorted(maps.Keys(q.unanswered))))
	}
	if q.finding.Warning {
		m.warnOfStandstill(q)
		return
	}
	// The usual advice does not help if every culprit exited normally, since their output will show no reason.
	failed := func(s watchdog.Suspect) bool { return s.Fate != "exited with status 0" }
	if r.Cause == watchdog.PeerLost && !slices.ContainsFunc(r.Suspects, failed) {
		r.Advice = []string{"a rank must call Close before it ends, on every path; note that Go's os.Exit skips a deferred call"}
	}
	m.onVerdict(&verdict{ID: verdictID{Reporter: m.rank, Number: q.number}, Report: r}, nil)
}
