package monitor

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/detect"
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
	// jobEdges bounds the edges of all dossiers, and rankEdges those of one.
	jobEdges  = 1 << 17
	rankEdges = 1 << 13
	// cycleEdges is how much of a cycle is sent on, and checked before a verdict.
	cycleEdges = 1000
	// resendInterval makes up for a message that a broken line has lost.
	resendInterval = 30 * time.Second
)

type dossier struct {
	// Waiting is set while the rank has had unfinished operations, and no progress,
	// for long enough to suspect a standstill.
	Waiting bool `json:",omitempty"`
	// Edges are those that may be part of a cycle through other ranks. Cycle is the
	// start of one within the rank, of CycleLength edges.
	Edges, Cycle []detect.Edge `json:",omitempty"`
	CycleLength  int           `json:",omitempty"`
	// Advice is on a pool that is a bottleneck.
	Advice string `json:",omitempty"`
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

func (m *Monitor) keepDossier(s detect.Snapshot) {
	k := &m.clerk
	if waiting := s.Unfinished > 0 && m.detector.Still(m.now) >= m.standstillTime(); waiting != k.Waiting {
		k.Waiting, k.changed = waiting, true
	}
	if advice := k.bottleneck.Observe(m.now, m.rank, s.Pool); advice != "" && k.Advice == "" {
		k.Advice, k.changed = advice, true
	}
	switch mark := (surveyMark{s.Progress, s.Unfinished, s.Blocked}); {
	case k.surveying:
	case s.Blocked == 0:
		k.record(nil, nil)
	case mark != k.surveyed && m.now >= k.nextSurvey:
		k.surveying = true
		m.spawn(func() { m.survey(mark) })
	}
	m.sendDossier()
}

func (k *clerk) record(edges, cycle []detect.Edge) {
	start := slices.Clone(cycle[:min(len(cycle), cycleEdges)])
	k.changed = k.changed || !slices.Equal(edges, k.Edges) || !slices.Equal(start, k.Cycle)
	k.Edges, k.Cycle, k.CycleLength = edges, start, len(cycle)
}

// survey has a goroutine of its own.
func (m *Monitor) survey(mark surveyMark) {
	began := time.Now()
	found := m.config.Ledger.Survey(surveyAge)
	edges, cycle := found.Graph.From(found.Entrances, min(jobEdges/m.ranks, rankEdges)), found.Graph.Cycle()
	pause := max(surveyInterval, surveyShare*time.Since(began), time.Duration(len(edges)*m.ranks)*edgeTime)
	if found.Partial {
		mark = surveyMark{}
	}
	m.post(func() {
		k := &m.clerk
		k.surveyed, k.surveying, k.nextSurvey = mark, false, m.now+pause
		k.record(edges, cycle)
		m.sendDossier()
	})
}

func (m *Monitor) sendDossier() {
	k, to := &m.clerk, m.coordinator()
	matters := k.Waiting || len(k.Edges)+len(k.Cycle) > 0
	if !k.changed && (!matters || to == k.sentTo && m.now-k.sentAt < resendInterval) {
		return
	}
	k.changed, k.sentTo, k.sentAt = false, to, m.now
	if d := k.dossier; to == m.rank {
		m.onDossier(to, d)
	} else {
		m.probe(to).line.send(message{Dossier: &d})
	}
}
