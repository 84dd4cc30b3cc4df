package monitor

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/watchdog/detect"
)

// A survey is a scan of the ledger for the graph of which event waits for which.
const (
	// Operations younger than surveyAge are left out, so that a job that is moving has nothing to survey.
	surveyAge      = 300 * time.Millisecond
	surveyInterval = 400 * time.Millisecond
	// After a survey comes a pause of surveyPauseFactor times its duration, and of pausePerEdge for each
	// edge in the job. Large surveys then cost a few percent of a core, here and at the coordinator.
	surveyPauseFactor = 20
	pausePerEdge      = 50 * time.Microsecond
	// Without being asked, each rank may send an equal share of jobEdges, up to rankEdges. The coordinator asks for more,
	// as long as the job has no more than maxEdges.
	jobEdges  = 1 << 17
	rankEdges = 1 << 13
	maxEdges  = 1 << 20
	// cycleEdges is how much of a cycle is sent, and checked before a verdict.
	cycleEdges = 1000
	// A summary is sent again after resendInterval, in case a broken conn has lost it.
	resendInterval = 30 * time.Second
)

// A summary describes what a rank waits for. No single rank can see a cycle that crosses ranks, or
// that the whole job stands still, so each sends its summary to the coordinator whenever it changes.
// In most jobs it stays empty, and nothing is sent.
type summary struct {
	// Waiting is set while the rank has waited, with no progress, for long enough to suspect a
	// standstill. NeedsRemedy is set sooner, for a wait that a snapshot.Remedy would end.
	Waiting, NeedsRemedy bool `json:",omitempty"`
	// Overdue is set while an expected operation has waited beyond its limit.
	Overdue bool `json:",omitempty"`
	// Edges may be part of a cycle through other ranks. Cycle holds the first edges of a cycle within the rank, which has
	// CycleLength edges in all.
	Edges, Cycle edgeList `json:",omitempty"`
	CycleLength  int      `json:",omitempty"`
	// If the rank has more edges than it may send, Edges is empty and LeftOut counts them.
	LeftOut int `json:",omitempty"`
	// requested is the coordinator's own note of how many edges it has asked for.
	requested int
	// Advice is set if the rank's pool is a bottleneck.
	Advice string `json:",omitempty"`
}

func (s *summary) hasWaits() bool {
	return s.Waiting || s.NeedsRemedy || s.Overdue || len(s.Edges)+len(s.Cycle)+s.LeftOut > 0
}

// A summarizer keeps this rank's summary up to date.
type summarizer struct {
	summary
	changed bool
	sentTo  int
	sentAt  time.Duration

	bottleneck detect.Bottleneck
	// surveyed identifies the state of the ledger at the last survey, if that survey was complete.
	surveyed   ledgerVersion
	surveying  bool
	nextSurvey time.Duration
	// allEdges holds the edges of the last survey, and edgeLimit is how many the coordinator has asked for.
	allEdges  []snapshot.Edge
	edgeLimit int
}

type ledgerVersion struct {
	progress            uint64
	unfinished, blocked int
}

func (m *Monitor) updateSummary(s snapshot.Snapshot) {
	z := &m.summarizer
	if waiting, needsRemedy := m.suspectStandstill(s); waiting != z.Waiting || needsRemedy != z.NeedsRemedy {
		z.Waiting, z.NeedsRemedy = waiting, needsRemedy
		z.changed = true
	}
	if overdue := slices.ContainsFunc(s.Expected, snapshot.Expected.Overdue); overdue != z.Overdue {
		z.Overdue = overdue
		z.changed = true
	}
	if advice := z.bottleneck.Observe(m.now, m.rank, s.Pool, s.Links); advice != "" && z.Advice == "" {
		z.Advice = advice
		z.changed = true
	}
	switch version := (ledgerVersion{s.Progress, s.Unfinished, s.Blocked}); {
	case z.surveying:
	case s.Blocked == 0:
		m.recordSurvey(nil, nil)
	case version != z.surveyed && m.now >= z.nextSurvey:
		z.surveying = true
		m.scan(func() { m.survey(version) })
	}
	m.sendSummary()
}

// survey runs on a goroutine of its own.
func (m *Monitor) survey(version ledgerVersion) {
	began := time.Now()
	found := m.config.Ledger.Survey(surveyAge)
	edges, cycle := found.Graph.Condense(found.Entrances), found.Graph.Cycle()
	pause := max(surveyInterval, surveyPauseFactor*time.Since(began), time.Duration(min(len(edges)*m.ranks, jobEdges))*pausePerEdge)
	if found.Partial {
		version = ledgerVersion{}
	}
	m.post(func() {
		z := &m.summarizer
		z.surveyed = version
		z.surveying = false
		z.nextSurvey = m.now + pause
		m.recordSurvey(edges, cycle)
		m.sendSummary()
	})
}

func (m *Monitor) recordSurvey(edges, cycle []snapshot.Edge) {
	z := &m.summarizer
	start := slices.Clone(cycle[:min(len(cycle), cycleEdges)])
	z.changed = z.changed || !slices.Equal(start, z.Cycle)
	z.Cycle, z.CycleLength = start, len(cycle)
	if !slices.Equal(edges, z.allEdges) {
		z.allEdges = edges
		z.edgeLimit = 0
		m.fitEdges()
	}
}

// fitEdges puts the edges in the summary if the rank may send so many, and otherwise their count.
func (m *Monitor) fitEdges() {
	z := &m.summarizer
	z.changed = true
	z.Edges, z.LeftOut = z.allEdges, 0
	if len(z.allEdges) > max(min(jobEdges/m.ranks, rankEdges), z.edgeLimit) {
		z.Edges, z.LeftOut = nil, len(z.allEdges)
	}
}

func (m *Monitor) onEdgeLimit(edges int) {
	m.summarizer.edgeLimit = edges
	m.fitEdges()
	m.sendSummary()
}

func (m *Monitor) sendSummary() {
	z, to := &m.summarizer, m.coordinatorRank()
	if !z.changed && (!z.hasWaits() || to == z.sentTo && m.now-z.sentAt < resendInterval) {
		return
	}
	z.changed = false
	z.sentTo, z.sentAt = to, m.now
	m.sendTo(to, message{Summary: new(z.summary)})
}
