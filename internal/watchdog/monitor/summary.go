package monitor

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/watchdog/detect"
)

// No rank can see a cycle that crosses ranks, or that the whole job stands still. So
// each keeps a dossier, and sends it to the coordinator (review.go) when it changes.
// In most jobs it stays empty, and nothing is sent.
const (
	// surveyAge keeps the operations of a job that is moving out of the survey.
	surveyAge      = 300 * time.Millisecond
	surveyInterval = 400 * time.Millisecond
	// surveyShare and edgeTime space out large surveys, so that they cost a few
	// percent of a core, here and at the coordinator.
	surveyShare = 20
	edgeTime    = 50 * time.Microsecond
	// Each rank may send its share of jobEdges unasked, up to rankEdges. The coordinator asks
	// for more, as long as the job has no more than mostEdges.
	jobEdges  = 1 << 17
	rankEdges = 1 << 13
	mostEdges = 1 << 20
	// cycleEdges is how much of a cycle is sent on, and checked before a verdict.
	cycleEdges = 1000
	// resendInterval makes up for a message that a broken line has lost.
	resendInterval = 30 * time.Second
)

type dossier struct {
	// Waiting is set while the rank has waited, with no progress, for long enough to suspect a
	// standstill. NeedsRemedy is set sooner, for a wait that a detect.Remedy would end.
	Waiting, NeedsRemedy bool `json:",omitempty"`
	// Edges are those that may be part of a cycle through other ranks. Cycle is the
	// start of one within the rank, of CycleLength edges.
	Edges, Cycle edgeList `json:",omitempty"`
	CycleLength  int      `json:",omitempty"`
	// LeftOut counts the edges, in their place, if they are more than the rank may send. granted
	// is the coordinator's note of how many it has asked for.
	LeftOut int `json:",omitempty"`
	granted int
	// Advice is on a pool that is a bottleneck.
	Advice string `json:",omitempty"`
}

func (d *dossier) matters() bool {
	return d.Waiting || d.NeedsRemedy || len(d.Edges)+len(d.Cycle)+d.LeftOut > 0
}

// A clerk keeps this rank's dossier.
type clerk struct {
	dossier
	changed bool
	sentTo  int
	sentAt  time.Duration

	bottleneck detect.Bottleneck
	// surveyed is the state that the last survey covered in full, if it did.
	surveyed   surveyMark
	surveying  bool
	nextSurvey time.Duration
	// found holds all the edges of the last survey, and room is how many the coordinator has asked for.
	found []snapshot.Edge
	room  int
}

type surveyMark struct {
	progress            uint64
	unfinished, blocked int
}

// coordinator returns the lowest rank that is still in the job.
func (m *Monitor) coordinator() int {
	rank := 0
	for rank < m.rank && m.court.condemned[rank] {
		rank++
	}
	return rank
}

func (m *Monitor) keepDossier(s snapshot.Snapshot) {
	k := &m.clerk
	if waiting, needsRemedy := m.suspectStandstill(s); waiting != k.Waiting || needsRemedy != k.NeedsRemedy {
		k.Waiting, k.NeedsRemedy, k.changed = waiting, needsRemedy, true
	}
	if advice := k.bottleneck.Observe(m.now, m.rank, s.Pool); advice != "" && k.Advice == "" {
		k.Advice, k.changed = advice, true
	}
	switch mark := (surveyMark{s.Progress, s.Unfinished, s.Blocked}); {
	case k.surveying:
	case s.Blocked == 0:
		m.recordSurvey(nil, nil)
	case mark != k.surveyed && m.now >= k.nextSurvey:
		k.surveying = true
		m.examine(func() { m.survey(mark) })
	}
	m.sendDossier()
}

func (m *Monitor) recordSurvey(edges, cycle []snapshot.Edge) {
	k := &m.clerk
	start := slices.Clone(cycle[:min(len(cycle), cycleEdges)])
	k.changed = k.changed || !slices.Equal(start, k.Cycle)
	k.Cycle, k.CycleLength = start, len(cycle)
	if !slices.Equal(edges, k.found) {
		k.found, k.room = edges, 0
		m.fitEdges()
	}
}

func (m *Monitor) fitEdges() {
	k := &m.clerk
	k.Edges, k.LeftOut, k.changed = k.found, 0, true
	if len(k.found) > max(min(jobEdges/m.ranks, rankEdges), k.room) {
		k.Edges, k.LeftOut = nil, len(k.found)
	}
}

func (m *Monitor) onEdgeRoom(edges int) {
	m.clerk.room = edges
	m.fitEdges()
	m.sendDossier()
}

// survey has a goroutine of its own.
func (m *Monitor) survey(mark surveyMark) {
	began := time.Now()
	found := m.config.Ledger.Survey(surveyAge)
	edges, cycle := found.Graph.Condense(found.Entrances), found.Graph.Cycle()
	pause := max(surveyInterval, surveyShare*time.Since(began), time.Duration(min(len(edges)*m.ranks, jobEdges))*edgeTime)
	if found.Partial {
		mark = surveyMark{}
	}
	m.post(func() {
		k := &m.clerk
		k.surveyed, k.surveying, k.nextSurvey = mark, false, m.now+pause
		m.recordSurvey(edges, cycle)
		m.sendDossier()
	})
}

func (m *Monitor) sendDossier() {
	k, to := &m.clerk, m.coordinator()
	if !k.changed && (!k.matters() || to == k.sentTo && m.now-k.sentAt < resendInterval) {
		return
	}
	k.changed, k.sentTo, k.sentAt = false, to, m.now
	if d := k.dossier; to == m.rank {
		m.onDossier(to, d)
	} else {
		m.probe(to).line.send(message{Dossier: &d})
	}
}
