package monitor

import (
	"fmt"
	"maps"
	"time"

	"github.com/sluice/sluice/internal/detect"
	"github.com/sluice/sluice/watchdog"
)

const (
	// standstillWarning is how long a job may wait for its application in silence.
	standstillWarning = 10 * time.Minute
	// retrialTime is how long a matter rests after an inquiry that did not settle it.
	retrialTime = 10 * time.Second
	// searchTime spaces out the searches of large graphs.
	searchTime = 10 * time.Microsecond
)

// A review is the coordinator's view of all dossiers.
type review struct {
	dossiers map[int]dossier
	advised  bool

	// tried holds the edges of the cycles that have had an inquiry, and until when.
	tried      map[detect.Edge]time.Duration
	searchDue  bool
	nextSearch time.Duration

	// warned is set from the warning of a standstill to its end. The job cannot have
	// stood still for long enough before nextCensus.
	warned     bool
	nextCensus time.Duration
}

// standstillTime is when a standstill first matters.
func (m *Monitor) standstillTime() time.Duration {
	if m.config.Idle > 0 {
		return min(m.config.Idle, standstillWarning)
	}
	return standstillWarning
}

func (m *Monitor) onDossier(rank int, d dossier) {
	r := &m.review
	if r.dossiers[rank].Waiting && !d.Waiting {
		m.clearStandstill()
	}
	if d.Advice != "" && !r.advised {
		r.advised = true
		m.say("sluice: advice: %s\n", d.Advice)
	}
	r.dossiers[rank], r.searchDue = d, true
}

// reviewDossiers opens an inquiry into what they suggest.
func (m *Monitor) reviewDossiers() {
	r := &m.review
	maps.DeleteFunc(r.dossiers, func(rank int, d dossier) bool {
		return m.court.condemned[rank] || !d.Waiting && len(d.Edges)+len(d.Cycle) == 0
	})
	maps.DeleteFunc(r.tried, func(_ detect.Edge, until time.Duration) bool {
		r.searchDue = r.searchDue || m.now >= until
		return m.now >= until
	})
	if r.searchDue && m.now >= r.nextSearch {
		if cycle, length := r.search(m.now); cycle != nil {
			m.inquire(detect.Finding{Cause: watchdog.Deadlock, Cycle: cycle, CycleLength: length})
			return
		}
	}
	fatal := m.config.Idle > 0 && m.config.Action != Warn && (r.warned || m.config.Idle <= standstillWarning)
	for _, d := range r.dossiers {
		if d.Waiting && m.now >= r.nextCensus && (fatal || !r.warned) {
			f := detect.Finding{Cause: watchdog.AppStalled, Stalled: m.standstillTime(), Warning: !fatal}
			if fatal {
				f.Stalled = m.config.Idle
			}
			m.inquire(f)
			return
		}
	}
}

// search returns the start of a cycle that has not been tried, and its length.
func (r *review) search(now time.Duration) (cycle []detect.Edge, length int) {
	graph, edges := detect.Graph{}, 0
	for _, d := range r.dossiers {
		if len(d.Cycle) > 0 && r.tried[d.Cycle[0]] == 0 {
			cycle, length = d.Cycle, d.CycleLength
		}
		for _, e := range d.Edges {
			if edges++; r.tried[e] == 0 {
				graph.Add(e)
			}
		}
	}
	if cycle == nil {
		cycle = graph.Cycle()
		cycle, length = cycle[:min(len(cycle), cycleEdges)], len(cycle)
	}
	for _, e := range cycle {
		r.tried[e] = now + retrialTime
	}
	r.searchDue, r.nextSearch = cycle != nil, now+time.Duration(edges)*searchTime
	return cycle, length
}

// weighStandstill plans the next census, and reports whether this one is whole. A rank
// that has not answered may be at work, and is watched for that anyway.
func (m *Monitor) weighStandstill(q *inquiry) bool {
	if len(q.absent) > 0 {
		m.review.nextCensus = m.now + min(retrialTime, m.standstillTime())
		return false
	}
	m.review.nextCensus = m.now + max(q.finding.Stalled-detect.Standstill(q.snapshots), hearingTime+speechTime)
	return true
}

func (m *Monitor) warnOfStandstill(report *watchdog.Report) {
	outlook := "it goes on waiting; -wd:idle TIME would end it"
	switch {
	case m.config.Action == Warn:
		outlook = "-wd:action warn keeps waiting, whatever -wd:idle says"
	case m.config.Idle > 0:
		outlook = fmt.Sprintf("it becomes a verdict at -wd:idle %v", m.config.Idle)
	}
	m.review.warned = true
	m.sayWarning(detect.Finding{Cause: watchdog.AppStalled, Culprits: report.Culprits, Stalled: m.standstillTime()},
		fmt.Sprintf("nothing has finished on any rank, looks like %s of %s; %s", report.Cause, watchdog.NameRanks(report.Culprits), outlook), report.Details())
}

func (m *Monitor) clearStandstill() {
	if r := &m.review; r.warned {
		r.warned, r.nextCensus = false, 0
		m.config.Recorder.Clear(watchdog.AppStalled, nil)
		m.say("sluice: cleared: the job is making progress again\n")
	}
}
