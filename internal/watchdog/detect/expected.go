package detect

import (
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// findOverdue returns the finding for an expected operation that has waited beyond its limit.
func findOverdue(snapshots []snapshot.Snapshot) (f snapshot.Finding, found bool) {
	for _, s := range snapshots {
		for _, e := range s.Expected {
			if e.Waited >= e.Limit {
				evidence := fmt.Sprintf("operation %d:%d has waited for longer than its limit of %v", s.Rank, e.Number, e.Limit)
				return snapshot.Finding{Cause: watchdog.AppStalled, Overdue: true, Evidence: evidence}, true
			}
		}
	}
	return f, false
}

// An Orphan is an expected send or receive whose partner seems to have finished without it.
type Orphan struct {
	Rank   int
	Number uint64
}

// FindOrphans returns the job's orphans. The partner may have done its part between the two ranks' snapshots, so only an
// orphan that a later inquiry finds again is certain.
func FindOrphans(snapshots []snapshot.Snapshot) (orphans []Orphan) {
	for _, s := range snapshots {
		for _, e := range s.Expected {
			if e.PartnerClosed && slices.ContainsFunc(snapshots, func(p snapshot.Snapshot) bool { return p.Rank == e.Partner && hasFinished(p) }) {
				orphans = append(orphans, Orphan{s.Rank, e.Number})
			}
		}
	}
	return orphans
}

// hasFinished reports whether a rank is in Close, with no task that could still send or receive, and no message under
// way. A sender cannot tell that its message has been matched until the receive has ended.
func hasFinished(s snapshot.Snapshot) bool {
	return s.ClosedAt != "" && !slices.ContainsFunc(s.Backlog, func(b watchdog.Backlog) bool {
		return b.Kind == "task" || (b.Kind == "send" || b.Kind == "receive") && !isUnmatched(b.Wait)
	})
}

// NearestLimit returns the limit of the expected operation that will be overdue first, or snapshot.NoLimit.
func NearestLimit(snapshots []snapshot.Snapshot) time.Duration {
	nearest := snapshot.Expected{Limit: snapshot.NoLimit}
	for _, s := range snapshots {
		for _, e := range s.Expected {
			if e.Limit != snapshot.NoLimit && e.Limit-e.Waited < nearest.Limit-nearest.Waited {
				nearest = e
			}
		}
	}
	return nearest.Limit
}

// showLastCalls says which expected collectives the ranks have called last. If those stand for another library's, they
// may have completed here while the ranks still wait there.
func (r draft) showLastCalls() {
	const shown = 3
	var calls []string
	callers := map[string][]int{}
	for _, s := range r.snapshots {
		if s.LastCall == "" {
			continue
		}
		call := s.LastCall + " at " + path.Base(s.LastCallAt)
		if callers[call] == nil {
			calls = append(calls, call)
		}
		callers[call] = append(callers[call], s.Rank)
	}
	for _, call := range first(calls, shown) {
		r.Evidence = append(r.Evidence, watchdog.NameRanks(callers[call])+" last called "+call)
	}
}

func (r draft) anyExpected() bool {
	return slices.ContainsFunc(r.snapshots, func(s snapshot.Snapshot) bool { return len(s.Expected) > 0 })
}

// dropRecentOperations leaves out the operations that are much younger than one that is overdue. Other ranks may still
// be at work, and a rank that is a moment late for one of their collectives is no culprit.
func (r draft) dropRecentOperations() {
	recent := min(NearestLimit(r.snapshots)/2, time.Second).Seconds()
	for i := range r.snapshots {
		s := &r.snapshots[i]
		if s.Still.Seconds() >= recent {
			continue
		}
		// A rank that has only just joined the overdue collective must not seem absent from it.
		s.Pending = slices.DeleteFunc(slices.Clone(s.Pending), func(op watchdog.Operation) bool {
			return op.AgeSeconds < recent && !r.hasOldCall(op.Group, recent)
		})
	}
}

func (r draft) hasOldCall(group string, seconds float64) bool {
	return group != "" && slices.ContainsFunc(r.snapshots, func(s snapshot.Snapshot) bool {
		return slices.ContainsFunc(s.Pending, func(op watchdog.Operation) bool { return op.Group == group && op.AgeSeconds >= seconds })
	})
}
