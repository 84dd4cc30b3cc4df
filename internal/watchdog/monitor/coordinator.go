package monitor

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

const (
	// cycleRetry is how long a cycle is ignored after an inquiry that did not confirm it.
	cycleRetry = 10 * time.Second
	// searchPausePerEdge spaces out the searches of large graphs.
	searchPausePerEdge = 10 * time.Microsecond
)

// A coordinator holds the summaries of all ranks, and searches them for deadlocks. Ranks send them to coordinatorRank.
type coordinator struct {
	summaries     map[int]summary
	printedAdvice bool

	// tried holds the edges of the cycles that have had an inquiry, and until when they are ignored.
	tried      map[snapshot.Edge]time.Duration
	searchDue  bool
	nextSearch time.Duration
	// openCycle is the cycle of the latest inquiry, until that reaches a verdict or finds the cycle gone.
	openCycle []snapshot.Edge
}

// coordinatorRank returns the lowest rank that is not lost.
func (m *Monitor) coordinatorRank() int {
	rank := 0
	for rank < m.rank && m.verdicts.lost[rank] {
		rank++
	}
	return rank
}

func (m *Monitor) onSummary(rank int, s summary) {
	c := &m.coordinator
	before := c.summaries[rank]
	if (before.Waiting || before.Overdue) && !s.Waiting && !s.Overdue {
		m.clearStandstill()
	}
	if s.NeedsRemedy && !before.NeedsRemedy {
		m.standstill.nextInquiry = min(m.standstill.nextInquiry, m.now+detailsTimeout)
	}
	if s.Overdue && !before.Overdue {
		m.standstill.nextInquiry = min(m.standstill.nextInquiry, m.now)
	}
	if s.Advice != "" && !c.printedAdvice {
		c.printedAdvice = true
		m.printf("sluice: advice: %s\n", s.Advice)
	}
	c.summaries[rank] = s
	c.searchDue = true
}

// checkSummaries starts an inquiry if the summaries suggest a deadlock or a standstill.
func (m *Monitor) checkSummaries() {
	c := &m.coordinator
	maps.DeleteFunc(c.summaries, func(rank int, s summary) bool { return m.verdicts.lost[rank] || !s.hasWaits() })
	// An inquiry that was dropped because of another verdict is repeated at once.
	for _, e := range c.openCycle {
		c.tried[e] = m.now
	}
	c.openCycle = nil
	for e, until := range c.tried {
		if m.now >= until {
			delete(c.tried, e)
			c.searchDue = true
		}
	}
	if c.searchDue && m.now >= c.nextSearch {
		m.requestEdges()
		if cycle, length := c.findCycle(m.now); cycle != nil {
			c.openCycle = cycle
			m.startInquiry(&inquiry{finding: snapshot.Finding{Cause: watchdog.Deadlock, Cycle: cycle, CycleLength: length}})
			return
		}
	}
	m.checkStandstill()
}

// findCycle returns the first edges of a cycle that has not been tried, and the cycle's length.
func (c *coordinator) findCycle(now time.Duration) (cycle []snapshot.Edge, length int) {
	graph, edges := snapshot.Graph{}, 0
	for _, s := range c.summaries {
		if len(s.Cycle) > 0 && c.tried[s.Cycle[0]] == 0 {
			cycle, length = s.Cycle, s.CycleLength
		}
		edges += len(s.Edges)
		for _, e := range s.Edges {
			if c.tried[e] == 0 {
				graph.Add(e)
			}
		}
	}
	if cycle == nil {
		whole := graph.Cycle()
		cycle, length = whole[:min(len(whole), cycleEdges)], len(whole)
	}
	for _, e := range cycle {
		c.tried[e] = now + cycleRetry
	}
	c.searchDue = cycle != nil
	c.nextSearch = now + time.Duration(edges)*searchPausePerEdge
	return cycle, length
}

// requestEdges asks for the edges that summaries have left out, as long as the job's total stays within maxEdges.
func (m *Monitor) requestEdges() {
	summaries, total := m.coordinator.summaries, 0
	for _, s := range summaries {
		total += max(len(s.Edges), s.requested)
	}
	for _, rank := range slices.Sorted(maps.Keys(summaries)) {
		s := summaries[rank]
		if s.LeftOut == 0 || s.requested > 0 || total+s.LeftOut > maxEdges {
			continue
		}
		total += s.LeftOut
		s.requested = s.LeftOut
		summaries[rank] = s
		m.sendTo(rank, message{EdgeLimit: s.requested})
	}
}

// describeUnsearched names the ranks whose edges the search for a cycle has left out, or returns "".
func (c *coordinator) describeUnsearched() string {
	ranks := slices.DeleteFunc(slices.Sorted(maps.Keys(c.summaries)), func(rank int) bool { return c.summaries[rank].LeftOut == 0 })
	if len(ranks) == 0 {
		return ""
	}
	return "there are too many dependencies between ranks to search them all for a cycle; those of " + watchdog.NameRanks(ranks) + " were left out"
}
