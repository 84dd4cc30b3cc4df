package monitor

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

const (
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
	tried      map[snapshot.Edge]time.Duration
	searchDue  bool
	nextSearch time.Duration
	// unsettled is the cycle of the latest inquiry, until that has come to a verdict or found it gone.
	unsettled []snapshot.Edge
}

func (m *Monitor) onDossier(rank int, d dossier) {
	r := &m.review
	m.noteStandstill(r.dossiers[rank], d)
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
		return m.court.condemned[rank] || !d.matters()
	})
	// An inquiry that has had to give way to another verdict is held again at once.
	for _, e := range r.unsettled {
		r.tried[e] = m.now
	}
	r.unsettled = nil
	maps.DeleteFunc(r.tried, func(_ snapshot.Edge, until time.Duration) bool {
		r.searchDue = r.searchDue || m.now >= until
		return m.now >= until
	})
	if r.searchDue && m.now >= r.nextSearch {
		m.widen()
		if cycle, length := r.search(m.now); cycle != nil {
			r.unsettled = cycle
			m.inquire(snapshot.Finding{Cause: watchdog.Deadlock, Cycle: cycle, CycleLength: length})
			return
		}
	}
	m.reviewStandstill()
}

// search returns the start of a cycle that has not been tried, and its length.
func (r *review) search(now time.Duration) (cycle []snapshot.Edge, length int) {
	graph, edges := snapshot.Graph{}, 0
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

// widen lets the ranks whose edges did not fit their dossiers send them after all, as long as
// the job's stay within mostEdges.
func (m *Monitor) widen() {
	total := 0
	for _, d := range m.review.dossiers {
		total += max(len(d.Edges), d.granted)
	}
	for _, rank := range slices.Sorted(maps.Keys(m.review.dossiers)) {
		d := m.review.dossiers[rank]
		if d.LeftOut == 0 || d.granted > 0 || total+d.LeftOut > mostEdges {
			continue
		}
		d.granted, total = d.LeftOut, total+d.LeftOut
		m.review.dossiers[rank] = d
		if rank == m.rank {
			m.onEdgeRoom(d.granted)
		} else {
			m.probe(rank).line.send(message{EdgeRoom: d.granted})
		}
	}
}

// unsearched says which ranks' dependencies the search for a cycle has not covered, if any.
func (m *Monitor) unsearched() string {
	var ranks []int
	for rank, d := range m.review.dossiers {
		if d.LeftOut > 0 {
			ranks = snapshot.Union(ranks, []int{rank})
		}
	}
	if ranks == nil {
		return ""
	}
	return "there are too many dependencies between ranks to search them all for a cycle; those of " + watchdog.NameRanks(ranks) + " were left out"
}
