package detect

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/watchdog"
)

// CloseCall is the name of the collectives that Close makes.
const CloseCall = "Close"

// callsIn returns who waits in which collective of a group, the most common call first.
// A rank that is closing will make no other call, so its Close counts as one.
func callsIn(group string, snapshots []Snapshot) []watchdog.Call {
	var members []int
	for _, s := range snapshots {
		members = Union(members, s.Members[group])
	}
	var (
		calls  []watchdog.Call
		absent []int
	)
	for _, s := range snapshots {
		at := slices.IndexFunc(s.Pending, func(op watchdog.Operation) bool { return op.Group == group })
		call := watchdog.Call{Group: group, Name: CloseCall, Site: s.ClosedAt}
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

// explainMismatch blames the ranks that are outvoted, or all if the vote is tied.
func (r draft) explainMismatch(group string, snapshots []Snapshot) {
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
	r.Culprits, r.Evidence = nil, []string{}
	for _, c := range r.Calls {
		if tied || votes[c.Name] < most {
			r.Culprits = Union(r.Culprits, c.Ranks)
		}
	}
	if votes[CloseCall] > 0 {
		r.Advice = append(r.Advice, "if a rank called Close because it had failed, its own error is the root cause")
	}
}

// explainStandstill finds what the job waits for, and reports whether all of it has
// stood still for as long as the finding says.
func (r draft) explainStandstill(f Finding, snapshots []Snapshot) bool {
	if Standstill(snapshots) < f.Stalled || !slices.ContainsFunc(snapshots, Snapshot.waits) {
		return false
	}
	r.StalledSeconds, r.Culprits = Standstill(snapshots).Seconds(), nil
	var (
		bound  []Ref
		groups []string
		absent []int
	)
	for _, s := range snapshots {
		if bound = append(bound, s.Bound...); s.ClosedAt != "" {
			groups = append(groups, watchdog.WorldGroup)
		}
	}
	isRoot := func(op watchdog.Operation) bool {
		return op.Wait == watchdog.WaitTask || op.Wait == watchdog.WaitKernel || op.Wait == watchdog.WaitTrigger && !slices.Contains(bound, RefOf(op))
	}
	var roots, others []watchdog.Operation
	for _, op := range slices.SortedFunc(slices.Values(allPending(snapshots)), oldestFirst) {
		if isRoot(op) {
			roots, r.Culprits = append(roots, op), Union(r.Culprits, []int{op.Rank})
		} else if op.Wait != watchdog.WaitOwner {
			others = append(others, op)
		}
		groups = append(groups, op.Group)
	}
	for _, group := range slices.Compact(slices.Sorted(slices.Values(groups))) {
		if calls := callsIn(group, snapshots); group != "" && len(calls) > 0 && len(calls[0].Absent) > 0 {
			r.Calls, absent = append(r.Calls, calls...), Union(absent, calls[0].Absent)
		}
	}
	r.Stuck = distinct(slices.Concat(roots, others))

	// A rank that is absent because it waits itself is to blame only if nobody else is.
	var waiting []int
	for _, s := range snapshots {
		if s.waits() {
			waiting = append(waiting, s.Rank)
		} else if slices.Contains(absent, s.Rank) {
			r.Culprits = Union(r.Culprits, []int{s.Rank})
		}
	}
	switch {
	case len(r.Culprits) > 0:
	case len(absent) > 0:
		r.Culprits = absent
	default:
		r.Cause, r.Culprits = watchdog.Unknown, waiting
		r.Evidence = append(r.Evidence, "operations are unfinished, but no task is running, no user event is awaited and no rank is absent from a collective")
	}
	r.adviseApplication(roots, absent)
	return true
}

func (s Snapshot) waits() bool { return s.Unfinished > 0 }

// Standstill returns how long none of the ranks has made progress.
func Standstill(snapshots []Snapshot) time.Duration {
	return slices.MinFunc(snapshots, func(a, b Snapshot) int { return cmp.Compare(a.Still, b.Still) }).Still
}

func (r draft) adviseApplication(roots []watchdog.Operation, absent []int) {
	if slices.ContainsFunc(roots, func(op watchdog.Operation) bool { return op.Wait == watchdog.WaitTrigger }) {
		r.Advice = append(r.Advice, "a user event that is awaited has not been triggered: trigger or cancel it on every path")
	}
	if slices.ContainsFunc(roots, func(op watchdog.Operation) bool { return op.Wait == watchdog.WaitTask }) {
		r.Advice = append(r.Advice, "a task has not returned: its stack shows where it is")
	}
	if slices.ContainsFunc(roots, func(op watchdog.Operation) bool { return op.Wait == watchdog.WaitKernel }) {
		r.Advice = append(r.Advice, "work that the application queued on a GPU has not finished: cuda-gdb can attach and show the kernel")
	}
	// The others are absent because they wait for a culprit, and the report lacks their stacks.
	if absent = slices.DeleteFunc(slices.Clone(absent), func(rank int) bool { return !slices.Contains(r.Culprits, rank) }); len(absent) > 0 {
		r.Advice = append(r.Advice, "a collective still lacks "+watchdog.NameRanks(absent)+": the stacks show where the culprits are instead")
	}
}

// Attest adds a culprit's stacks to a report, with what they show.
func Attest(r *watchdog.Report, rank int, stacks []watchdog.Stack) {
	at := slices.IndexFunc(r.Suspects, func(s watchdog.Suspect) bool { return s.Rank == rank })
	if at < 0 {
		return
	}
	// The tasks that the report names go first.
	var named, others []watchdog.Stack
	for _, stack := range stacks {
		task := slices.IndexFunc(r.Stuck, func(op watchdog.Operation) bool {
			return op.Task != nil && op.Rank == rank && op.Task.Goroutine == stack.Goroutine
		})
		if task < 0 {
			others = append(others, stack)
			continue
		}
		named = append(named, stack)
		const hogging = "a task waits without passing its context, and so keeps its worker: pass it the ctx that the task was given"
		if r.Cause == watchdog.AppStalled && r.Stuck[task].Wait == watchdog.WaitTask && stack.Waits && !slices.Contains(r.Advice, hogging) {
			r.Advice = append(r.Advice, hogging)
		}
	}
	r.Suspects[at].Stacks = slices.Concat(named, others)
}
