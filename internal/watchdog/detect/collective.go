package detect

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

const leftEarlyAdvice = "if a rank called Close because it had failed, its own error is the root cause; Abort would give every rank that error at once"

// callsIn returns who waits in which collective of a group, the most common call first.
// A rank that is closing will make no other call, so its Close counts as one.
func callsIn(group string, snapshots []snapshot.Snapshot) []watchdog.Call {
	var members []int
	for _, s := range snapshots {
		members = snapshot.Union(members, s.Members[group])
	}
	var (
		calls  []watchdog.Call
		absent []int
	)
	for _, s := range snapshots {
		at := slices.IndexFunc(s.Pending, func(op watchdog.Operation) bool { return op.Group == group })
		call := watchdog.Call{Group: group, Name: snapshot.CloseCall, Site: s.ClosedAt}
		switch {
		case members != nil && !slices.Contains(members, s.Rank):
			continue
		case at >= 0:
			call.Name, call.Site = s.Pending[at].Label, s.Pending[at].Site
		case s.ClosedAt == "":
			absent = append(absent, s.Rank)
			continue
		}
		if at = slices.IndexFunc(calls, func(c watchdog.Call) bool { return c.Name == call.Name && c.Site == call.Site }); at < 0 {
			at, calls = len(calls), append(calls, call)
		}
		calls[at].Ranks = append(calls[at].Ranks, s.Rank)
	}
	slices.SortStableFunc(calls, func(a, b watchdog.Call) int { return len(b.Ranks) - len(a.Ranks) })
	if len(calls) > 0 {
		calls[0].Absent = absent
	}
	return calls
}

// explainMismatch blames the ranks that have left by calling Close, unless the call of one
// rank alone is all that they missed. Otherwise it blames those that are outvoted, or all if the vote is tied.
func (r draft) explainMismatch(group string, snapshots []snapshot.Snapshot) {
	r.Group, r.Calls = group, callsIn(group, snapshots)
	r.Advice = []string{"every rank of a group must make the same collective calls in the same order, and Close last"}
	votes := map[string]int{}
	for _, c := range r.Calls {
		votes[c.Name] += len(c.Ranks)
	}
	if len(votes) < 2 {
		// A witness did not answer, so the finding knows better.
		return
	}
	tally := slices.Sorted(maps.Values(votes))
	most, tied := tally[len(tally)-1], tally[len(tally)-1] == tally[len(tally)-2]
	left := votes[snapshot.CloseCall]
	oneStrayCall := left > 1 && len(tally) == 2 && tally[0] == 1
	r.Culprits, r.Evidence = nil, []string{}
	for _, c := range r.Calls {
		blamed := tied || votes[c.Name] < most
		if left > 0 && !oneStrayCall {
			blamed = c.Name == snapshot.CloseCall
		}
		if blamed {
			r.Culprits = snapshot.Union(r.Culprits, c.Ranks)
		}
	}
	if left > 0 {
		r.Advice = append(r.Advice, leftEarlyAdvice)
	}
}
