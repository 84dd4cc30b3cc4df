package detect

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// Standstill returns how long none of the ranks has made progress.
func Standstill(snapshots []snapshot.Snapshot) time.Duration {
	return slices.MinFunc(snapshots, func(a, b snapshot.Snapshot) int { return cmp.Compare(a.Still, b.Still) }).Still
}

func waits(s snapshot.Snapshot) bool { return s.Unfinished > 0 || s.Waiters() > 0 }

func ranksWhere(snapshots []snapshot.Snapshot, holds func(snapshot.Snapshot) bool) (ranks []int) {
	for _, s := range snapshots {
		if holds(s) {
			ranks = append(ranks, s.Rank)
		}
	}
	return ranks
}

// explainStandstill finds what the job waits for, and reports whether all of it has
// stood still for as long as the finding says.
func (r draft) explainStandstill(f snapshot.Finding, snapshots []snapshot.Snapshot) bool {
	waiting := ranksWhere(snapshots, waits)
	if Standstill(snapshots) < f.Stalled || len(waiting) == 0 {
		return false
	}
	r.StalledSeconds, r.Culprits = Standstill(snapshots).Seconds(), nil
	roots := r.findRoots(snapshots)
	absent, left := r.findAbsent(snapshots)
	r.blameRoots(roots, snapshots)
	// A task may yet make the call that a closing rank owes.
	if len(left) > 0 && len(r.Culprits) == 0 {
		r.Culprits, r.Advice = left, append(r.Advice, leftEarlyAdvice)
	}

	// A rank that is absent because it waits itself is to blame only if nobody else is.
	r.Culprits = snapshot.Union(r.Culprits, ranksWhere(snapshots, func(s snapshot.Snapshot) bool { return !waits(s) && slices.Contains(absent, s.Rank) }))
	switch {
	case len(r.Culprits) > 0:
	case len(absent) > 0:
		r.Culprits = absent
		if len(r.Calls) > 1 {
			r.Advice = append(r.Advice, "ranks wait in the collectives of different groups: those that share groups must list their ranks alike, and enter them in the same order")
		}
	default:
		r.Cause, r.Culprits = watchdog.Unknown, waiting
		r.Evidence = append(r.Evidence, "operations are unfinished, but no task is running, no user event is awaited and no rank is absent from a collective")
	}
	r.adviseApplication(roots, absent, snapshots)
	if f.Proved {
		r.Evidence = append(r.Evidence, "every goroutine of the application, on every rank, waits inside Sluice with no deadline")
		r.Advice = append(r.Advice, "Sluice cannot see a pending time.AfterFunc: if one is to end this wait, raise -wd:timeout")
	}
	return true
}

// findRoots returns the operations that only the application can end, and lists them first.
func (r draft) findRoots(snapshots []snapshot.Snapshot) (roots []watchdog.Operation) {
	var (
		bound  []snapshot.Ref
		others []watchdog.Operation
	)
	for _, s := range snapshots {
		bound = append(bound, s.Bound...)
	}
	for _, op := range slices.SortedFunc(slices.Values(allPending(snapshots)), oldestFirst) {
		switch {
		case op.Wait == watchdog.WaitTask, op.Wait == watchdog.WaitKernel, op.Wait == watchdog.WaitTrigger && !slices.Contains(bound, snapshot.RefOf(op)):
			roots = append(roots, op)
		case op.Wait != watchdog.WaitOwner:
			others = append(others, op)
		}
	}
	r.Stuck = distinct(slices.Concat(roots, others))
	return roots
}

// findAbsent returns the ranks that a collective lacks, apart from those that have left it
// by calling Close, and lists its calls.
func (r draft) findAbsent(snapshots []snapshot.Snapshot) (absent, left []int) {
	var groups []string
	for _, s := range snapshots {
		if s.ClosedAt != "" {
			groups = append(groups, watchdog.WorldGroup)
		}
		for _, op := range s.Pending {
			groups = append(groups, op.Group)
		}
	}
	for _, group := range slices.Compact(slices.Sorted(slices.Values(groups))) {
		calls := callsIn(group, snapshots)
		if group == "" || len(calls) == 0 {
			continue
		}
		var closed []int
		if slices.ContainsFunc(calls, func(c watchdog.Call) bool { return c.Name != snapshot.CloseCall }) {
			closed = ranksWhere(snapshots, func(s snapshot.Snapshot) bool {
				return slices.ContainsFunc(calls, func(c watchdog.Call) bool { return c.Name == snapshot.CloseCall && slices.Contains(c.Ranks, s.Rank) })
			})
		}
		if len(calls[0].Absent)+len(closed) > 0 {
			r.Calls, absent, left = append(r.Calls, calls...), snapshot.Union(absent, calls[0].Absent), snapshot.Union(left, closed)
		}
	}
	return absent, left
}

// blameRoots blames a task's or a kernel's own rank. For a user event it blames the ranks that
// could have triggered it and do not wait themselves: its owner if that is one, else those
// that were sent its handle, the ones that are not closing first. If all wait, it blames those that
// were sent it, or else the owner.
func (r draft) blameRoots(roots []watchdog.Operation, snapshots []snapshot.Snapshot) {
	atWork := slices.ContainsFunc(roots, func(op watchdog.Operation) bool { return op.Wait != watchdog.WaitTrigger })
	var left, recipients []int
	for _, op := range roots {
		to, sent := sentTo(op, snapshots)
		free := func(s snapshot.Snapshot) bool { return op.Wait == watchdog.WaitTrigger && s.Waiters() == 0 }
		given := func(s snapshot.Snapshot) bool {
			return sent && s.Rank != op.Rank && (to == snapshot.ManyRanks || to == s.Rank)
		}
		holds := func(s snapshot.Snapshot) bool { return free(s) && given(s) }
		if sent && atWork {
			// The task or the kernel may be about to trigger it.
			continue
		}
		blamed := ranksWhere(snapshots, func(s snapshot.Snapshot) bool { return free(s) && s.Rank == op.Rank })
		if blamed == nil {
			blamed = ranksWhere(snapshots, func(s snapshot.Snapshot) bool { return holds(s) && s.ClosedAt == "" })
		}
		if blamed == nil {
			blamed = ranksWhere(snapshots, holds)
		}
		left = snapshot.Union(left, ranksWhere(snapshots, func(s snapshot.Snapshot) bool { return s.ClosedAt != "" && slices.Contains(blamed, s.Rank) }))
		if blamed == nil {
			blamed = ranksWhere(snapshots, given)
		}
		if blamed == nil {
			blamed = []int{op.Rank}
		}
		recipients = snapshot.Union(recipients, ranksWhere(snapshots, given))
		r.Culprits = snapshot.Union(r.Culprits, blamed)
	}
	if len(left) > 0 {
		r.Evidence = append(r.Evidence, watchdog.NameRanks(left)+" had the handle of a user event that is awaited, and called Close without triggering it")
		r.Advice = append(r.Advice, leftEarlyAdvice)
	}
	if len(recipients) > 1 {
		r.Evidence = append(r.Evidence, "nothing shows which rank was to trigger it, since handles were sent to "+watchdog.NameRanks(recipients)+
			"; any of those that wait may be waiting for each other")
	}
}

func sentTo(op watchdog.Operation, snapshots []snapshot.Snapshot) (to int, sent bool) {
	for _, s := range snapshots {
		for _, event := range s.Sent {
			if s.Rank == op.Rank && event.Number == op.Number && op.Wait == watchdog.WaitTrigger {
				return event.To, true
			}
		}
	}
	return 0, false
}

func (r draft) adviseApplication(roots []watchdog.Operation, absent []int, snapshots []snapshot.Snapshot) {
	for _, root := range []struct {
		wait   watchdog.Wait
		advice string
	}{
		{watchdog.WaitTrigger, "a user event that is awaited has not been triggered: trigger or cancel it on every path"},
		{watchdog.WaitTask, "a task has not returned: its stack shows where it is"},
		{watchdog.WaitKernel, "work that the application queued on a GPU has not finished: cuda-gdb can attach and show the kernel"},
	} {
		if slices.ContainsFunc(roots, func(op watchdog.Operation) bool { return op.Wait == root.wait }) {
			r.Advice = append(r.Advice, root.advice)
		}
	}
	// The others are absent because they wait for a culprit, and the report lacks their stacks.
	absent = slices.DeleteFunc(slices.Clone(absent), func(rank int) bool { return !slices.Contains(r.Culprits, rank) })
	if len(absent) > 0 {
		r.Advice = append(r.Advice, "a collective still lacks "+watchdog.NameRanks(absent)+": the stacks show where the culprits are instead")
	}
	if full := ranksWhere(snapshots, func(s snapshot.Snapshot) bool { return s.Waits.AtLimit > 0 }); len(full) > 0 {
		r.Advice = append(r.Advice, "a submit waits for room on "+watchdog.NameRanks(full)+": if the earlier operations depend on what follows it, raise -ll:inflight")
	}
	if owed := ranksWhere(snapshots, func(s snapshot.Snapshot) bool { return s.Disowned > 0 }); len(owed) > 0 {
		r.Evidence = append(r.Evidence, "operations that a verdict failed on "+watchdog.NameRanks(owed)+" still hold their memory, until its culprit answers or ends")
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
		const closing = "a task has called Close, which waits for all tasks: only the rank's main program may call it"
		inClose := func(f watchdog.Frame) bool { return strings.HasSuffix(f.Function, "/sluice/runtime.(*Runtime).Close") }
		if slices.ContainsFunc(stack.Frames, inClose) && !slices.Contains(r.Advice, closing) {
			r.Advice = append(r.Advice, closing)
		}
		const hogging = "a task waits without passing its context, and so keeps its worker: pass it the ctx that the task was given"
		if r.Cause == watchdog.AppStalled && r.Stuck[task].Wait == watchdog.WaitTask && stack.Waits && !slices.Contains(r.Advice, hogging) {
			r.Advice = append(r.Advice, hogging)
		}
	}
	r.Suspects[at].Stacks = slices.Concat(named, others)
}
