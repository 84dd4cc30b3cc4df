package detect

import (
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// shownNearMisses is how many pairs of a receive and a send that it nearly matches a report shows.
const shownNearMisses = 3

// isUnmatched reports whether a wait is that of a send or a receive for its partner.
func isUnmatched(wait watchdog.Wait) bool {
	return wait == watchdog.WaitSender || wait == watchdog.WaitRequest || wait == watchdog.WaitReceiver
}

// OnlyListens reports whether a job is an idle service: all that is unfinished is receives that listen for requests,
// and what depends on them, and a rank that has not called Close could send them one.
func OnlyListens(snapshots []snapshot.Snapshot) bool {
	var running []int
	for _, s := range snapshots {
		for _, b := range s.Backlog {
			inClose := b.Wait == watchdog.WaitMember && s.ClosedAt != "" && b.Count == 1
			depends := b.Wait == watchdog.WaitPrecondition || b.Wait == watchdog.WaitEvent || b.Wait == watchdog.WaitOwner
			if b.Wait != watchdog.WaitRequest && !inClose && !depends {
				return false
			}
		}
		if s.ClosedAt == "" {
			running = append(running, s.Rank)
		}
	}
	slices.Sort(running)
	return slices.ContainsFunc(snapshots, func(s snapshot.Snapshot) bool {
		return slices.ContainsFunc(s.Pending, func(op watchdog.Operation) bool {
			return op.Wait == watchdog.WaitRequest && op.Message != nil && hasPartnerAmong(op, running, len(snapshots) == 1)
		})
	})
}

// partnerOf returns the rank that must match a send or a receive, or watchdog.Any.
func partnerOf(op watchdog.Operation) int {
	if isSend(op) {
		return op.Message.To
	}
	return op.Message.From
}

// hasPartnerAmong reports whether one of some ranks, which are in ascending order, could match a send or a receive.
// A receive from any source is expected to be matched by its own rank only if that is alone in the job.
func hasPartnerAmong(op watchdog.Operation, ranks []int, alone bool) bool {
	if partner := partnerOf(op); partner != watchdog.Any {
		return includes(ranks, partner)
	}
	return len(ranks) > 1 || len(ranks) == 1 && (ranks[0] != op.Rank || alone)
}

// includes reports whether a rank is among some that are in ascending order.
func includes(ranks []int, rank int) bool {
	_, found := slices.BinarySearch(ranks, rank)
	return found
}

// partnersAmong returns those of some ranks that could match any of the operations, by the rule of hasPartnerAmong. Its
// cost is the sum of the two lengths and not their product, since each may be many thousands.
func (r draft) partnersAmong(ranks []int, ops []watchdog.Operation) []int {
	named, listeners := map[int]bool{}, map[int]bool{}
	for _, op := range ops {
		if partner := partnerOf(op); partner == watchdog.Any {
			listeners[op.Rank] = true
		} else {
			named[partner] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool {
		anotherListens := len(listeners) > 1 || len(listeners) == 1 && (!listeners[rank] || len(r.snapshots) == 1)
		return !named[rank] && !anotherListens
	})
}

// compareEnvelopes reports whether a send to a receive's rank has the receive's source, and whether it has its tag.
func compareEnvelopes(send, receive *watchdog.Message) (source, tag bool) {
	return receive.From == watchdog.Any || receive.From == send.From, receive.Tag == watchdog.Any || receive.Tag == send.Tag
}

// unmatchedMessages returns the sends and the receives that wait for a partner, oldest first. A sender is not told of a
// match, so this leaves out the sends that some pending receive matches.
func (r draft) unmatchedMessages() []watchdog.Operation {
	pending := slices.DeleteFunc(r.allPending(), func(op watchdog.Operation) bool { return op.Message == nil })
	slices.SortStableFunc(pending, oldestFirst)
	receivesOn := map[int][]*watchdog.Message{}
	for _, op := range pending {
		if op.Kind == "receive" {
			receivesOn[op.Message.To] = append(receivesOn[op.Message.To], op.Message)
		}
	}
	return slices.DeleteFunc(pending, func(op watchdog.Operation) bool {
		return !isUnmatched(op.Wait) || isSend(op) && slices.ContainsFunc(receivesOn[op.Message.To], func(receive *watchdog.Message) bool {
			source, tag := compareEnvelopes(op.Message, receive)
			return source && tag
		})
	})
}

// expectedMessages returns the unmatched sends and receives. Those that only listen count only if there is no other.
func (r draft) expectedMessages() []watchdog.Operation {
	all := r.unmatchedMessages()
	if others := slices.DeleteFunc(slices.Clone(all), func(op watchdog.Operation) bool { return op.Wait == watchdog.WaitRequest }); len(others) > 0 {
		return others
	}
	return all
}

// blameAbsentPartners shows the messages that nearly match. If nothing else is to blame, it blames the ranks that owe a
// send or a receive and that do not wait inside Sluice. One in Close is blamed only if no other could match the
// operation.
func (r draft) blameAbsentPartners() {
	r.showNearMisses()
	if len(r.Culprits) > 0 {
		return
	}
	free := r.ranksWhere(func(s snapshot.Snapshot) bool { return s.Waiters() == 0 })
	running := r.ranksWhere(func(s snapshot.Snapshot) bool { return s.ClosedAt == "" })
	freeAndRunning := slices.DeleteFunc(slices.Clone(free), func(rank int) bool { return !includes(running, rank) })
	var direct, owedByRunning, owedByClosed []watchdog.Operation
	for _, op := range r.expectedMessages() {
		switch alone := len(r.snapshots) == 1; {
		case hasPartnerAmong(op, freeAndRunning, alone):
			direct, owedByRunning = append(direct, op), append(owedByRunning, op)
		case !hasPartnerAmong(op, running, alone) && hasPartnerAmong(op, free, alone):
			direct, owedByClosed = append(direct, op), append(owedByClosed, op)
		}
	}
	r.blame(r.partnersAmong(freeAndRunning, owedByRunning)...)
	r.blame(r.partnersAmong(free, owedByClosed)...)
	r.explainUnmatched(direct)
	if closed := r.ranksWhere(func(s snapshot.Snapshot) bool { return s.ClosedAt != "" && includes(r.Culprits, s.Rank) }); len(closed) > 0 {
		r.Evidence = append(r.Evidence, watchdog.NameRanks(closed)+" called Close without the send or the receive that another rank waits for")
		r.Advice = append(r.Advice, closedEarlyAdvice)
	}
	if !r.anyExpected() && slices.ContainsFunc(direct, func(op watchdog.Operation) bool {
		return op.Wait == watchdog.WaitSender && includes(running, op.Message.From)
	}) {
		r.Advice = append(r.Advice, "if a receive is meant to wait this long, as for the next request to a service, mark it as listening (runtime.Listening in Go)")
	}
}

// blameWaitingPartners is for a job in which every rank that owes a send or a receive waits inside Sluice itself. It
// follows the waits from rank to rank, and blames the ranks at which they end or go round in a ring.
func (r draft) blameWaitingPartners() {
	ops := r.expectedMessages()
	if len(r.Culprits) > 0 || len(ops) == 0 {
		return
	}
	waitsFor := map[int][]int{}
	for _, op := range ops {
		waitsFor[op.Rank] = append(waitsFor[op.Rank], partnerOf(op))
	}
	if ends := r.partnersAmong(r.ranksWhere(func(s snapshot.Snapshot) bool { return waitsFor[s.Rank] == nil }), ops); len(ends) > 0 {
		r.blame(ends...)
		r.explainUnmatched(ops)
		return
	}
	// A receive from any source waits for every rank. Treating watchdog.Any as a rank that does so keeps the graph small.
	everyone := slices.Collect(maps.Keys(waitsFor))
	waitsFor[watchdog.Any] = everyone
	ring := ranksInRings(waitsFor)
	ops = slices.DeleteFunc(ops, func(op watchdog.Operation) bool { return !includes(ring, op.Rank) })
	r.blame(r.partnersAmong(r.ranksWhere(func(s snapshot.Snapshot) bool { return includes(ring, s.Rank) }), ops)...)
	r.Stuck = distinct(slices.Concat(ops, r.Stuck))
	who, sends, receives := watchdog.NameRanks(r.Culprits), slices.ContainsFunc(ops, isSend), slices.ContainsFunc(ops, isReceive)
	switch {
	case sends && receives:
		r.explainUnmatched(ops)
	case sends:
		r.Evidence = append(r.Evidence, "on "+who+", every send lacks a receive, and its receiver is waiting for a send of its own")
		r.Advice = append(r.Advice, "a send completes only once it is received, like MPI_Ssend: call Receive before waiting for Send, and then wait for both")
	case receives:
		r.Evidence = append(r.Evidence, "on "+who+", every receive lacks a send, and its sender is waiting for a receive of its own")
		r.Advice = append(r.Advice, "some rank must call Send before it waits for its Receive")
	}
}

func isSend(op watchdog.Operation) bool    { return op.Wait == watchdog.WaitReceiver }
func isReceive(op watchdog.Operation) bool { return !isSend(op) }

// explainUnmatched lists first the operations that the culprits have not matched.
func (r draft) explainUnmatched(ops []watchdog.Operation) {
	r.Stuck = distinct(slices.Concat(ops, r.Stuck))
	if slices.ContainsFunc(ops, isReceive) {
		r.Advice = append(r.Advice, "no send matches a receive: the stacks show where its sender is instead")
	}
	if slices.ContainsFunc(ops, isSend) {
		r.Advice = append(r.Advice, "no receive matches a send, which completes only once it is received: the stacks show where its receiver is instead")
	}
}

// showNearMisses names the unmatched sends that differ from an unmatched receive only in the tag, or else in the
// source.
func (r draft) showNearMisses() {
	unmatched := r.unmatchedMessages()
	sendsTo := map[int][]watchdog.Operation{}
	for _, op := range unmatched {
		if isSend(op) {
			sendsTo[op.Message.To] = append(sendsTo[op.Message.To], op)
		}
	}
	var wrongTags, wrongSources []string
	// A receive that only listens is less likely to be the one that a send was meant for.
	expected := slices.DeleteFunc(slices.Clone(unmatched), func(op watchdog.Operation) bool { return op.Wait != watchdog.WaitSender })
	listening := slices.DeleteFunc(unmatched, func(op watchdog.Operation) bool { return op.Wait != watchdog.WaitRequest })
	for _, receive := range slices.Concat(expected, listening) {
		for _, send := range sendsTo[receive.Message.To] {
			switch source, tag := compareEnvelopes(send.Message, receive.Message); {
			case source && len(wrongTags) < shownNearMisses:
				wrongTags = append(wrongTags, fmt.Sprintf("%s differs only in its tag from the unmatched %v", receive.Name(), send))
			case tag && len(wrongSources) < shownNearMisses:
				wrongSources = append(wrongSources, fmt.Sprintf("%s differs only in its source from the unmatched %v", receive.Name(), send))
			}
		}
	}
	r.Evidence = append(r.Evidence, first(slices.Concat(wrongTags, wrongSources), shownNearMisses)...)
}
