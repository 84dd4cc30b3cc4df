package ledger

import (
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
)

// edges yields the edges of the wait-for graph that an entry contributes.
func (e *Entry) edges(s status, yield func(snapshot.Edge)) {
	if e.Kind == Receive {
		e.matchEdge(s, yield)
	}
	switch s.wait() {
	case OnPrecondition:
		for _, to := range e.After {
			yield(snapshot.Edge{From: e.ref(), To: to})
		}
		if e.Kind == Trigger {
			yield(snapshot.Edge{From: e.Detail.Target, To: e.ref()})
		}
	case OnEvent:
		if to := e.Awaited.Load(); to != nil {
			yield(snapshot.Edge{From: e.ref(), To: *to})
		}
	default:
	}
}

// A Survey is a rank's part of the job's wait-for graph.
type Survey struct {
	Graph snapshot.Graph
	// Entrances are the nodes that other ranks' graphs may lead to.
	Entrances []snapshot.Ref
	// Partial is set if operations were left out because they are too recent.
	Partial bool
}

// Survey returns the graph of the operations that are at least age old. It leaves out those that nothing waits for,
// which cannot be on a cycle and make up most of a long backlog.
func (l *Ledger) Survey(age time.Duration) Survey {
	survey := Survey{Graph: snapshot.Graph{}}
	now := time.Duration(l.clock.Load())
	awaited := map[snapshot.Ref]bool{}
	l.visit(func(e *Entry, s status) {
		if s.has(Shared) {
			survey.Entrances = append(survey.Entrances, e.ref())
			awaited[e.ref()] = true
		}
		e.edges(s, func(edge snapshot.Edge) { awaited[edge.To] = true })
	})
	l.visit(func(e *Entry, s status) {
		e.edges(s, func(edge snapshot.Edge) {
			switch {
			case now-e.created < age:
				survey.Partial = true
			case edge.From.Rank != l.rank:
				survey.Graph.Add(edge)
				survey.Entrances = append(survey.Entrances, edge.From)
			case awaited[edge.From]:
				survey.Graph.Add(edge)
			}
		})
	})
	return survey
}

// ConfirmCycle adds to s the edges of a cycle that this rank still has, and the operations along them. The ledger does
// not record which of a task's goroutines waits, so a task's wait counts only if its main goroutine is waiting.
func (l *Ledger) ConfirmCycle(s *snapshot.Snapshot, cycle []snapshot.Edge, isWaiting func(goroutine uint64) bool) {
	graph, taskWaits := snapshot.Graph{}, map[snapshot.Edge]uint64{}
	l.visit(func(e *Entry, status status) {
		e.edges(status, func(edge snapshot.Edge) {
			if status.wait() == OnEvent {
				taskWaits[edge] = e.Goroutine.Load()
			} else {
				graph.Add(edge)
			}
		})
	})
	for edge, goroutine := range taskWaits {
		if isWaiting(goroutine) {
			graph.Add(edge)
		}
	}
	onCycle := graph.ConfirmCycle(s, cycle)
	now := time.Duration(l.clock.Load())
	s.Pending = nil
	l.visit(func(e *Entry, status status) {
		if onCycle[e.ref()] && e.Kind != Event && !status.has(Disowned) {
			s.Pending = append(s.Pending, l.describe(e, status, now))
		}
	})
}
