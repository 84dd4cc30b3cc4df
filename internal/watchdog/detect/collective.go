package detect

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

const closedEarlyAdvice = "if a rank called Close because it had failed, its own error is the root cause; Abort would give every rank that error at once"

// callsIn returns which ranks wait in which collective of a group, the most common call first.
// A rank that is in Close will make no other call, so its Close counts as its call.
func (r draft) callsIn(group string) []watchdog.Call {
	var calls []watchdog.Call
	var members, absent []int
	for _, s := range r.snapshots {
		members = snapshot.Union(members, s.Members[group])
	}
	for _, s := range r.snapshots {
		at := slices.IndexFunc(s.Pending, func(op watchdog.Operation) bool { return op.Group == group })
		call := watchdog.Call{Group: group, Name: snapshot.CloseCall, Site: s.ClosedAt}
		switch {
		case members != nil && !slices.Contains(members, s.Rank):
			continue
		case at >= 0:
			call.Name, call.Site = cmp.Or(s.Pending[at].Call, s.Pending[at].Label), s.Pending[at].Site
		case s.ClosedAt == "":
			absent = append(absent, s.Rank)
			continue
		}
		at = slices.IndexFunc(calls, func(c watchdog.Call) bool { return c.Name == call.Name && c.Site == call.Site })
		if at < 0 {
			at = len(calls)
			calls = append(calls, call)
		}
		calls[at].Ranks = append(calls[at].Ranks, s.Rank)
	}
	slices.SortStableFunc(calls, func(a, b watchdog.Call) int { return len(b.Ranks) - len(a.Ranks) })
	if len(calls) > 0 {
		calls[0].Absent = absent
	}
	return calls
}

// explainMismatch blames the ranks that called Close instead of the collective. If none did, or if all but one of three
// or more did, it blames the minority, or all ranks if there is a tie.
func (r draft) explainMismatch(group string) {
	r.Group = group
	r.Calls = r.callsIn(group)
	r.Advice = []string{"every rank of a group must make the same collective calls in the same order, with the same counts, types, operators and roots, and Close last"}
	votes := map[string]int{}
	for _, c := range r.Calls {
		votes[c.Name] += len(c.Ranks)
	}
	if len(votes) < 2 {
		// A rank that made the other call did not answer, so keep the finding's culprits.
		return
	}
	tally := slices.Sorted(maps.Values(votes))
	most, tied := tally[len(tally)-1], tally[len(tally)-1] == tally[len(tally)-2]
	inClose := votes[snapshot.CloseCall]
	oneStrayCall := inClose > 1 && len(tally) == 2 && tally[0] == 1
	r.Culprits, r.Evidence = nil, []string{}
	for _, c := range r.Calls {
		blamed := tied || votes[c.Name] < most
		if inClose > 0 && !oneStrayCall {
			blamed = c.Name == snapshot.CloseCall
		}
		if blamed {
			r.blame(c.Ranks...)
		}
	}
	if inClose > 0 {
		r.Advice = append(r.Advice, closedEarlyAdvice)
	}
}
