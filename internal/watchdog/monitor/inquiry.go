package monitor

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/internal/watchdog/stacks"
	"github.com/sluice/sluice/watchdog"
)

const (
	inquiryTime = 500 * time.Millisecond
	// overtime is added for an inquiry into a standstill or a cycle that lacks an answer which it
	// needs. The ranks go through all their goroutines or operations for those.
	overtime = 10 * time.Second
	// hearingTime is how long a report then waits for its culprits' stacks, or to
	// learn how they died.
	hearingTime = 250 * time.Millisecond
	// stacksTime takes its place for a standstill.
	stacksTime = 3 * time.Second
	// testimonyOperations is how many operations of each kind of wait a rank
	// describes.
	testimonyOperations = 4
)

// An inquiry first asks every rank for a snapshot, and makes a report of them. It
// then asks the culprits for their stacks.
type inquiry struct {
	number    int
	finding   snapshot.Finding
	deadline  time.Duration
	snapshots []snapshot.Snapshot
	// activities holds those of the ranks that have answered about a standstill.
	activities       map[int]detect.Activity
	countsGoroutines bool
	report           *watchdog.Report
	// absent holds the ranks that were asked and have not answered.
	absent     map[int]bool
	inOvertime bool
}

// A summons asks for a snapshot that bears on a finding, or without one for stacks.
type summons struct {
	Inquiry int
	Finding *snapshot.Finding `json:",omitempty"`
	// Goroutines asks for a count of them too.
	Goroutines bool `json:",omitempty"`
}

type testimony struct {
	Inquiry  int
	Snapshot *snapshot.Snapshot `json:",omitempty"`
	Activity *detect.Activity   `json:",omitempty"`
	Stacks   []watchdog.Stack   `json:",omitempty"`
}

// busy reports whether an inquiry is under way that a new finding must wait for.
// One into a standstill, or in overtime, can be held again later.
func (c *court) busy() bool {
	return c.inquiry != nil && c.inquiry.finding.Cause != watchdog.AppStalled && !c.inquiry.inOvertime
}

func (m *Monitor) inquire(f snapshot.Finding) { m.open(&inquiry{finding: f}) }

func (m *Monitor) open(q *inquiry) {
	f := q.finding
	m.court.inquiries++
	q.number, q.deadline, q.absent, q.activities = m.court.inquiries, m.now+inquiryTime, map[int]bool{}, map[int]detect.Activity{}
	m.court.inquiry = q
	for rank := range m.ranks {
		switch {
		case rank == m.rank || m.canTestify(rank, f):
			m.summon(rank, &f)
		case f.Cause == watchdog.PeerLost && !m.court.condemned[rank] && !slices.Contains(f.Culprits, rank):
			// This rank has already found it lost too, and pursue adds it to the culprits.
			m.court.inquiry.absent[rank] = true
		}
	}
}

func (m *Monitor) summon(rank int, f *snapshot.Finding) {
	q := m.court.inquiry
	q.absent[rank] = true
	if s := (summons{Inquiry: q.number, Finding: f, Goroutines: q.countsGoroutines}); rank != m.rank {
		m.probe(rank).line.send(message{Summons: &s})
	} else {
		m.testify(s, func(t testimony) { m.post(func() { m.onTestimony(rank, t) }) })
	}
}

// testify answers on another goroutine, since a ledger or a stack dump may be long.
func (m *Monitor) testify(asked summons, answer func(testimony)) {
	f := asked.Finding
	if f == nil {
		m.examine(func() { answer(testimony{Inquiry: asked.Inquiry, Stacks: stacks.Summarize(stacks.All())}) })
		return
	}
	if f.Cause != watchdog.AppStalled {
		// Give that report time, rather than call for another.
		m.court.patience = m.now + inquiryTime + hearingTime + referralTime
	}
	s := m.snapshot()
	s.Links = slices.DeleteFunc(s.Links, func(l snapshot.Link) bool {
		return !l.GPUDirect && !l.FailedLocally() || !slices.Contains(f.Culprits, l.Peer)
	})
	s.Still = m.still()
	for _, rank := range f.Culprits {
		if p := m.probes[rank]; p != nil && p.state != nil {
			s.Seen = append(s.Seen, watchdog.Suspect{Rank: rank, State: p.state, StateAgeSeconds: (m.now - p.heard).Seconds()})
		}
	}
	var activity *detect.Activity
	if f.Cause == watchdog.AppStalled {
		activity = m.describeActivity(s)
	}
	m.examine(func() {
		if activity != nil && asked.Goroutines {
			activity.Goroutines = stacks.Count()
		}
		m.config.Ledger.DescribePending(&s, testimonyOperations, f.Culprits)
		if f.Cause == watchdog.Deadlock {
			waiting := sync.OnceValue(stacks.Waiting)
			m.config.Ledger.ConfirmCycle(&s, f.Cycle, func(goroutine uint64) bool { return waiting()[goroutine] })
		}
		if aboutLink(f.Cause) && slices.Contains(f.Culprits, m.rank) {
			s.Evidence = m.inspect(f.Culprits)
		}
		answer(testimony{Inquiry: asked.Inquiry, Snapshot: &s, Activity: activity})
	})
}

// inspect describes this rank's connections to some others.
func (m *Monitor) inspect(ranks []int) (evidence []string) {
	for _, rank := range ranks {
		if describe := m.config.Ledger.Link(rank).Inspect.Load(); describe != nil {
			evidence = append(evidence, fmt.Sprintf("rank %d's end, on %s: %s", m.rank, m.config.Contacts[m.rank].Host, (*describe)()))
		}
	}
	return evidence
}

func (m *Monitor) onTestimony(rank int, t testimony) {
	q := m.court.inquiry
	if q == nil || q.number != t.Inquiry || !q.absent[rank] || (q.report == nil) != (t.Snapshot != nil) {
		return
	}
	if delete(q.absent, rank); q.report == nil {
		q.snapshots = append(q.snapshots, *t.Snapshot)
		if t.Activity != nil {
			q.activities[rank] = *t.Activity
		}
	} else {
		detect.Attest(q.report, rank, t.Stacks)
	}
	m.pursue()
}

// pursue takes the inquiry's next step, once all who can have answered or its time is up.
func (m *Monitor) pursue() {
	q := m.court.inquiry
	for rank := range q.absent {
		if p := m.probes[rank]; p != nil && p.result.Lost != "" {
			delete(q.absent, rank)
			if q.finding.Cause == watchdog.PeerLost && q.report == nil {
				q.finding.Culprits = snapshot.Union(q.finding.Culprits, []int{rank})
			}
		}
	}
	if q.report == nil {
		// This rank can always answer, however long that takes.
		if len(q.absent) > 0 && m.now < q.deadline || q.absent[m.rank] || !m.draft(q) {
			return
		}
	}
	if complete := m.identify(q.report); (len(q.absent) > 0 || !complete) && m.now < q.deadline {
		return
	}
	if cause := q.report.Cause; len(q.absent) > 0 && (cause == watchdog.AppStalled || cause == watchdog.Deadlock || cause == watchdog.Unknown) {
		q.report.Evidence = append(q.report.Evidence, "no stacks in time from "+watchdog.NameRanks(slices.Sorted(maps.Keys(q.absent))))
	}
	m.court.inquiry = nil
	if q.finding.Warning {
		m.warnOfStandstill(q.finding, q.report)
	} else {
		adviseClose(q.report)
		m.onVerdict(&verdict{ID: verdictID{Reporter: m.rank, Number: q.number}, Report: q.report}, nil)
	}
}

// adviseClose is for ranks that were lost without failing, whose output will show no reason.
func adviseClose(report *watchdog.Report) {
	failed := func(s watchdog.Suspect) bool { return s.Fate != "exited with status 0" }
	if report.Cause == watchdog.PeerLost && !slices.ContainsFunc(report.Suspects, failed) {
		report.Advice = []string{"a rank must call Close before it ends, on every path; note that os.Exit skips a deferred call"}
	}
}

// draft makes the report and summons its culprits, or drops a finding that has not held.
func (m *Monitor) draft(q *inquiry) bool {
	cause := q.finding.Cause
	lacking := len(q.absent) > 0 && (cause == watchdog.AppStalled || cause == watchdog.Deadlock && detect.Compose(q.finding, m.ranks, q.snapshots) == nil)
	if lacking && !q.inOvertime {
		q.inOvertime, q.deadline = true, m.now+overtime
		return false
	}
	q.inOvertime = false
	if cause != watchdog.AppStalled || m.judgeStandstill(q) {
		q.report = detect.Compose(q.finding, m.ranks, q.snapshots)
	}
	if q.report == nil {
		if q.finding.Cause == watchdog.Deadlock {
			m.review.unsettled = nil
		}
		// Judging a standstill may have opened the next.
		if m.court.inquiry == q {
			m.court.inquiry = nil
		}
		return false
	}
	if len(q.absent) > 0 {
		q.report.Evidence = append(q.report.Evidence, "no answer in time from "+watchdog.NameRanks(slices.Sorted(maps.Keys(q.absent))))
		q.report.Evidence = append(q.report.Evidence, m.describeRefusals(q.absent, q.finding)...)
	}
	clear(q.absent)
	q.deadline = m.now + hearingTime
	if q.countsGoroutines {
		// The stacks are most of such a report, and may be very many.
		q.deadline = m.now + stacksTime
	}
	for _, suspect := range q.report.Suspects {
		// A dump waits for every thread, and one that holds the lock may be stuck in the kernel.
		if q.report.Cause != watchdog.LockHeld && slices.ContainsFunc(q.snapshots, func(s snapshot.Snapshot) bool { return s.Rank == suspect.Rank }) {
			m.summon(suspect.Rank, nil)
		}
	}
	return true
}

// identify says where the culprits run, and reports whether it knows how all that
// were lost have ended.
func (m *Monitor) identify(report *watchdog.Report) bool {
	complete := true
	for i := range report.Suspects {
		s := &report.Suspects[i]
		contact := &m.config.Contacts[s.Rank]
		s.Host, s.SlurmNode, s.PID = contact.Host, contact.SlurmNode, contact.PID
		fate, ended := m.config.Launcher.Fate(s.Rank)
		s.Fate, complete = fate, complete && (ended || report.Cause != watchdog.PeerLost)
	}
	return complete
}
