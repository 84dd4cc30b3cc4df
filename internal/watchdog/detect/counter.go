package detect

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// feedersBehind returns the feeders that a wait for a counter most probably needs: those that have added less than
// another, or all if their counts are equal. A rank that has never signaled its own counter is not expected to.
func feedersBehind(op watchdog.Operation) (ranks []int) {
	feeders := op.Counter.Feeders
	if len(feeders) > 1 {
		feeders = slices.DeleteFunc(slices.Clone(feeders), func(f watchdog.Feeder) bool { return f.Rank == op.Rank && f.Count == 0 })
	}
	for _, f := range feeders {
		if highest := feeders[len(feeders)-1].Count; f.Count < highest || feeders[0].Count == highest {
			ranks = append(ranks, f.Rank)
		}
	}
	slices.Sort(ranks)
	return ranks
}

// counterWaits returns the waits for counters, oldest first.
func (r draft) counterWaits() []watchdog.Operation {
	waits := slices.DeleteFunc(r.allPending(), func(op watchdog.Operation) bool { return op.Wait != watchdog.WaitCounter || op.Counter == nil })
	slices.SortStableFunc(waits, oldestFirst)
	return waits
}

// blameAbsentFeeders blames the feeders that are behind and that nothing in Sluice holds up. One that has called Close
// is blamed only if no other of that counter's is. The waits for them go first in the report.
func (r draft) blameAbsentFeeders() {
	free := r.ranksWhere(func(s snapshot.Snapshot) bool { return s.Waiters() == 0 && s.Blocked == 0 })
	inClose := r.ranksWhere(func(s snapshot.Snapshot) bool { return s.ClosedAt != "" })
	var closed []int
	var direct []watchdog.Operation
	for _, op := range r.counterWaits() {
		behind := slices.DeleteFunc(feedersBehind(op), func(rank int) bool { return !slices.Contains(free, rank) })
		if len(behind) == 0 {
			continue
		}
		direct = append(direct, op)
		if outside := slices.DeleteFunc(slices.Clone(behind), func(rank int) bool { return slices.Contains(inClose, rank) }); len(outside) > 0 {
			behind = outside
		} else {
			closed = snapshot.Union(closed, behind)
		}
		r.blame(behind...)
	}
	if len(direct) == 0 {
		return
	}
	r.Stuck = distinct(slices.Concat(direct, r.Stuck))
	r.Advice = append(r.Advice, "a counter lacks signals: the stacks show where its feeders are instead; if they have sent all theirs, check the count given to Reached")
	if len(closed) > 0 {
		r.Evidence = append(r.Evidence, watchdog.NameRanks(closed)+" called Close while a counter still lacked signals")
		r.Advice = append(r.Advice, closedEarlyAdvice)
	}
}

// blameWaitingFeeders is for a job in which every feeder that is behind is held up itself. It follows the waits from
// rank to rank, and blames the ranks at which they end or go round in a ring.
func (r draft) blameWaitingFeeders() {
	waitsFor := map[int][]int{}
	for _, op := range r.counterWaits() {
		waitsFor[op.Rank] = snapshot.Union(waitsFor[op.Rank], feedersBehind(op))
	}
	var feeders []int
	for _, behind := range waitsFor {
		feeders = append(feeders, behind...)
	}
	feeders = snapshot.Union(feeders, nil)
	// A feeder that waits for no counter, or only has operations that do, is where a chain ends.
	waiting := r.ranksWhere(func(s snapshot.Snapshot) bool { return s.Waiters() > 0 || s.ClosedAt != "" })
	ends := slices.DeleteFunc(slices.Clone(feeders), func(rank int) bool { return waitsFor[rank] != nil && slices.Contains(waiting, rank) })
	if len(ends) > 0 {
		r.blame(ends...)
		r.Advice = append(r.Advice, fmt.Sprintf("a counter lacks signals from %s, where other work is stuck too: the stacks show where", watchdog.NameRanks(ends)))
		return
	}
	ring := ranksInRings(waitsFor)
	r.blame(ring...)
	switch {
	case len(ring) == 1:
		r.Advice = append(r.Advice, watchdog.NameRanks(ring)+" waits for signals that it has yet to submit itself: submit them before the wait")
	case len(ring) > 1:
		r.Advice = append(r.Advice, watchdog.NameRanks(ring)+" wait for each other's signals: one of them must signal before it waits")
	}
}
