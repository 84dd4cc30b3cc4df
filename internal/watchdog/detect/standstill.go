package detect

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// standstillTime returns how long none of the ranks has made progress.
func standstillTime(snapshots []snapshot.Snapshot) time.Duration {
	return slices.MinFunc(snapshots, func(a, b snapshot.Snapshot) int { return cmp.Compare(a.Still, b.Still) }).Still
}

func hasWaits(s snapshot.Snapshot) bool { return s.Unfinished > 0 || s.Waiters() > 0 }

// explainStandstill finds what the job waits for, and reports whether the whole job has stood
// still for as long as the finding says.
func (r draft) explainStandstill(f snapshot.Finding) bool {
	if f.Overdue {
		r.dropRecentOperations()
	}
	waiting := r.ranksWhere(hasWaits)
	if standstillTime(r.snapshots) < f.Stalled || len(waiting) == 0 {
		return false
	}
	r.StalledSeconds = standstillTime(r.snapshots).Seconds()
	r.Culprits = nil
	roots := r.findRoots()
	absent, closed := r.findAbsent()
	r.blameRoots(roots)
	r.blameAbsentFeeders()
	r.blameAbsentPartners()
	// A rank in Close is blamed only if nothing else is, since a task may still make its missing call.
	if len(closed) > 0 && len(r.Culprits) == 0 {
		r.blame(closed...)
		r.Advice = append(r.Advice, closedEarlyAdvice)
	}

	// Ranks that wait for each other's messages are absent from Close too, but that is not what holds them up.
	if !slices.ContainsFunc(r.Calls, func(c watchdog.Call) bool { return c.Name != snapshot.CloseCall }) && len(r.Culprits) == 0 {
		r.blameWaitingPartners()
		if len(r.Culprits) > 0 {
			absent = nil
		}
	}
	// A rank that is absent because it waits itself is blamed only if no other rank is.
	r.blame(r.ranksWhere(func(s snapshot.Snapshot) bool { return !hasWaits(s) && slices.Contains(absent, s.Rank) })...)
	if len(r.Culprits) == 0 {
		r.blameWaitingFeeders()
	}
	r.blameWaitingPartners()
	switch {
	case len(r.Culprits) > 0:
	case len(absent) > 0:
		r.Culprits = absent
		if len(r.Calls) > 1 {
			r.Advice = append(r.Advice, "ranks wait in the collectives of different groups: ranks that share groups must list each group's ranks in the same order, and enter the groups in the same order")
		}
	case len(r.ranksWhere(holdsUpCollective)) > 0:
		r.Culprits = r.ranksWhere(holdsUpCollective)
		r.Advice = append(r.Advice, "a collective starts only once its preconditions have fired on every member: none of them may depend, on any rank, on that collective")
	default:
		r.Cause, r.Culprits = watchdog.Unknown, waiting
		r.Evidence = append(r.Evidence, "operations are unfinished, but no task is running, no user event is awaited and no rank is absent from a collective")
	}
	r.adviseApplication(roots, absent)
	if f.Proved {
		r.Evidence = append(r.Evidence, "every goroutine of the application, on every rank, waits inside Sluice with no deadline")
		r.Advice = append(r.Advice, "Sluice cannot see a pending time.AfterFunc: if one is to end this wait, raise -wd:timeout")
	}
	return true
}

// holdsUpCollective reports whether a rank has called a collective whose preconditions have not fired.
func holdsUpCollective(s snapshot.Snapshot) bool {
	return slices.ContainsFunc(s.Pending, func(op watchdog.Operation) bool { return op.Group != "" && op.Wait == watchdog.WaitPrecondition })
}

// ranksInRings takes the ranks that each rank waits for. It keeps removing the ranks that nobody waits for, and returns
// the rest in ascending order. Those are in rings of waits, or a ring waits for them.
func ranksInRings(waitsFor map[int][]int) []int {
	awaitedBy := map[int]int{}
	for _, awaited := range waitsFor {
		for _, rank := range awaited {
			awaitedBy[rank]++
		}
	}
	unawaited := slices.DeleteFunc(slices.Collect(maps.Keys(waitsFor)), func(rank int) bool { return awaitedBy[rank] > 0 })
	for i := 0; i < len(unawaited); i++ {
		for _, rank := range waitsFor[unawaited[i]] {
			awaitedBy[rank]--
			if awaitedBy[rank] == 0 {
				delete(awaitedBy, rank)
				unawaited = append(unawaited, rank)
			}
		}
	}
	return slices.Sorted(maps.Keys(awaitedBy))
}

// findRoots returns the roots, the operations that only the application can end, and lists them first in the report.
func (r draft) findRoots() (roots []watchdog.Operation) {
	var bound []snapshot.Ref
	var others []watchdog.Operation
	for _, s := range r.snapshots {
		bound = append(bound, s.Bound...)
	}
	for _, op := range slices.SortedFunc(slices.Values(r.allPending()), oldestFirst) {
		switch {
		case op.Wait == watchdog.WaitTask, op.Wait == watchdog.WaitKernel, op.Wait == watchdog.WaitTrigger && !slices.Contains(bound, snapshot.RefOf(op)):
			roots = append(roots, op)
		case op.Wait == watchdog.WaitSetup:
			roots = append(roots, op)
		case op.Wait != watchdog.WaitOwner:
			others = append(others, op)
		}
	}
	r.Stuck = distinct(slices.Concat(roots, others))
	return roots
}

// findAbsent returns the ranks that have not entered a pending collective, and separately those that
// have called Close instead. It lists the calls of those collectives in the report.
func (r draft) findAbsent() (absent, closed []int) {
	var groups []string
	for _, s := range r.snapshots {
		if s.ClosedAt != "" {
			groups = append(groups, watchdog.WorldGroup)
		}
		for _, op := range s.Pending {
			groups = append(groups, op.Group)
		}
	}
	for _, group := range slices.Compact(slices.Sorted(slices.Values(groups))) {
		calls := r.callsIn(group)
		if group == "" || len(calls) == 0 {
			continue
		}
		onlyClose := !slices.ContainsFunc(calls, func(c watchdog.Call) bool { return c.Name != snapshot.CloseCall })
		if onlyClose && r.anyExpected() {
			continue // The ranks that have not reached Close may be at work. It is the expected operation that is late.
		}
		var inClose []int
		if !onlyClose {
			for _, c := range calls {
				if c.Name == snapshot.CloseCall {
					inClose = append(inClose, c.Ranks...)
				}
			}
		}
		if len(calls[0].Absent)+len(inClose) > 0 {
			r.Calls = append(r.Calls, calls...)
			absent, closed = snapshot.Union(absent, calls[0].Absent), snapshot.Union(closed, inClose)
		}
	}
	return absent, closed
}

// blameRoots blames a task or a kernel on its own rank. For a user event, it tries these in order until one yields a
// rank: the event's owner, if it is not waiting; the ranks that were sent the event and are neither waiting nor in
// Close; those that are not waiting; all that were sent it; the owner.
func (r draft) blameRoots(roots []watchdog.Operation) {
	atWork := slices.ContainsFunc(roots, func(op watchdog.Operation) bool { return op.Wait != watchdog.WaitTrigger })
	var closed, recipients []int
	for _, op := range roots {
		to, sent := r.sentTo(op)
		if sent && atWork {
			continue // The task or the kernel may be about to trigger it.
		}
		free := func(s snapshot.Snapshot) bool { return op.Wait == watchdog.WaitTrigger && s.Waiters() == 0 }
		isRecipient := func(s snapshot.Snapshot) bool {
			return sent && s.Rank != op.Rank && (to == snapshot.ManyRanks || to == s.Rank)
		}
		blamed := r.ranksWhere(func(s snapshot.Snapshot) bool { return free(s) && s.Rank == op.Rank })
		if blamed == nil {
			blamed = r.ranksWhere(func(s snapshot.Snapshot) bool { return free(s) && isRecipient(s) && s.ClosedAt == "" })
		}
		if blamed == nil {
			blamed = r.ranksWhere(func(s snapshot.Snapshot) bool { return free(s) && isRecipient(s) })
		}
		closed = snapshot.Union(closed, r.ranksWhere(func(s snapshot.Snapshot) bool { return s.ClosedAt != "" && slices.Contains(blamed, s.Rank) }))
		if blamed == nil {
			blamed = r.ranksWhere(isRecipient)
		}
		if blamed == nil {
			blamed = []int{op.Rank}
		}
		recipients = snapshot.Union(recipients, r.ranksWhere(isRecipient))
		r.blame(blamed...)
	}
	if len(closed) > 0 {
		r.Evidence = append(r.Evidence, watchdog.NameRanks(closed)+" had the handle of a user event that is awaited, and called Close without triggering it")
		r.Advice = append(r.Advice, closedEarlyAdvice)
	}
	if len(recipients) > 1 {
		r.Evidence = append(r.Evidence, "nothing shows which rank was to trigger it, since handles were sent to "+watchdog.NameRanks(recipients)+
			"; any of those that wait may be waiting for each other")
	}
}

// sentTo returns the rank that was sent the handle of an awaited user event, or snapshot.ManyRanks.
func (r draft) sentTo(op watchdog.Operation) (to int, sent bool) {
	for _, s := range r.snapshots {
		for _, event := range s.Sent {
			if s.Rank == op.Rank && event.Number == op.Number && op.Wait == watchdog.WaitTrigger {
				return event.To, true
			}
		}
	}
	return 0, false
}

func (r draft) adviseApplication(roots []watchdog.Operation, absent []int) {
	for _, root := range []struct {
		wait   watchdog.Wait
		advice string
	}{
		{watchdog.WaitTrigger, "a user event that is awaited has not been triggered: trigger or cancel it on every path"},
		{watchdog.WaitSetup, "a rank starts no task until its Setup function has returned: that function must not wait for a task"},
		{watchdog.WaitTask, "a task has not returned: its stack shows where it is"},
		{watchdog.WaitKernel, "work that the application queued on a GPU has not finished: cuda-gdb can attach and show the kernel"},
	} {
		if slices.ContainsFunc(roots, func(op watchdog.Operation) bool { return op.Wait == root.wait }) {
			r.Advice = append(r.Advice, root.advice)
		}
	}
	// Name only the absent culprits. The other absent ranks wait for a culprit, and the report lacks their stacks.
	absent = slices.DeleteFunc(slices.Clone(absent), func(rank int) bool { return !slices.Contains(r.Culprits, rank) })
	if len(absent) > 0 {
		r.Advice = append(r.Advice, "a collective still lacks "+watchdog.NameRanks(absent)+": the stacks show where the culprits are instead")
	}
	if full := r.ranksWhere(func(s snapshot.Snapshot) bool { return s.Waits.AtLimit > 0 }); len(full) > 0 {
		r.Advice = append(r.Advice, "a submit waits for room on "+watchdog.NameRanks(full)+": if the earlier operations depend on what follows it, raise -ll:inflight")
	}
	if holding := r.ranksWhere(func(s snapshot.Snapshot) bool { return s.Disowned > 0 }); len(holding) > 0 {
		r.Evidence = append(r.Evidence, "operations that a verdict failed on "+watchdog.NameRanks(holding)+" still hold their memory, until the verdict's culprit answers or ends")
	}
}

// AddStacks adds a culprit's stacks to a report, along with any advice that follows from them.
func AddStacks(r *watchdog.Report, rank int, stacks []watchdog.Stack) {
	at := slices.IndexFunc(r.Suspects, func(s watchdog.Suspect) bool { return s.Rank == rank })
	if at < 0 {
		return
	}
	// The tasks that the report names go first.
	var named, others []watchdog.Stack
	for _, stack := range stacks {
		task := slices.IndexFunc(r.Stuck, func(op watchdog.Operation) bool {
			return op.Task != nil && op.Rank == rank && stack.Goroutine != 0 && op.Task.Goroutine == stack.Goroutine
		})
		if task < 0 {
			others = append(others, stack)
			continue
		}
		named = append(named, stack)
		const taskInClose = "a task has called Close, which waits for all tasks: only the rank's main program may call it"
		if stack.InClose() && !slices.Contains(r.Advice, taskInClose) {
			r.Advice = append(r.Advice, taskInClose)
		}
		const keepsWorker = "a task waits without passing its context, and so keeps its worker: pass it the ctx that the task was given"
		if r.Cause == watchdog.AppStalled && r.Stuck[task].Wait == watchdog.WaitTask && stack.Waits && !slices.Contains(r.Advice, keepsWorker) {
			r.Advice = append(r.Advice, keepsWorker)
		}
	}
	r.Suspects[at].Stacks = slices.Concat(named, others)
}
