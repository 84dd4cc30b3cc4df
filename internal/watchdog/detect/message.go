package detect

import (
	"fmt"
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
	listens := false
	for _, s := range snapshots {
		for _, b := range s.Backlog {
			inClose := b.Wait == watchdog.WaitMember && s.ClosedAt != "" && b.Count == 1
			depends := b.Wait == watchdog.WaitPrecondition || b.Wait == watchdog.WaitEvent || b.Wait == watchdog.WaitOwner
			if b.Wait != watchdog.WaitRequest && !inClose && !depends {
				return false
			}
		}
		for _, op := range s.Pending {
			listens = listens || op.Wait == watchdog.WaitRequest && slices.ContainsFunc(snapshots, func(other snapshot.Snapshot) bool {
				return other.ClosedAt == "" && isPartner(op, other.Rank, len(snapshots))
			})
		}
	}
	return listens
}

// isPartner reports whether a rank could match a send or a receive. Only in a job of one rank is a receive from any
// source expected to be matched by its own.
func isPartner(op watchdog.Operation, rank, ranks int) bool {
	switch m := op.Message; {
	case m == nil:
		return false
	case op.Wait == watchdog.WaitReceiver:
		return rank == m.To
	case m.From == watchdog.Any:
		return rank != op.Rank || ranks == 1
	default:
		return rank == m.From
	}
}

// compareEnvelopes reports whether a send goes to a receive's rank from its source, and whether it goes there with its
// tag.
func compareEnvelopes(send, receive *watchdog.Message) (source, tag bool) {
	there := send.To == receive.To
	return there && (receive.From == watchdog.Any || receive.From == send.From), there && (receive.Tag == watchdog.Any || receive.Tag == send.Tag)
}

// unmatchedMessages returns the sends and the receives that wait for a partner, oldest first. A sender is not told of a
// match, so this leaves out the sends that some pending receive matches.
func (r draft) unmatchedMessages() (unmatched []watchdog.Operation) {
	pending := slices.DeleteFunc(r.allPending(), func(op watchdog.Operation) bool { return op.Message == nil })
	slices.SortStableFunc(pending, oldestFirst)
	for _, op := range pending {
		isItsReceive := func(other watchdog.Operation) bool {
			source, tag := compareEnvelopes(op.Message, other.Message)
			return other.Kind != op.Kind && source && tag
		}
		if isUnmatched(op.Wait) && (op.Wait != watchdog.WaitReceiver || !slices.ContainsFunc(pending, isItsReceive)) {
			unmatched = append(unmatched, op)
		}
	}
	return unmatched
}

// expectedMessages returns the unmatched sends and receives. Those that only listen count only if there is no other.
func (r draft) expectedMessages() []watchdog.Operation {
	all := r.unmatchedMessages()
	if others := slices.DeleteFunc(slices.Clone(all), func(op watchdog.Operation) bool { return op.Wait == watchdog.WaitRequest }); len(others) > 0 {
		return others
	}
	return all
}

func (r draft) partnersOf(ops ...watchdog.Operation) []int {
	return r.ranksWhere(func(s snapshot.Snapshot) bool {
		return slices.ContainsFunc(ops, func(op watchdog.Operation) bool { return isPartner(op, s.Rank, len(r.snapshots)) })
	})
}

func among(ranks, others []int) []int {
	return slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return !slices.Contains(others, rank) })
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
	var direct []watchdog.Operation
	for _, op := range r.expectedMessages() {
		partners := r.partnersOf(op)
		if outside := among(partners, running); len(outside) > 0 {
			partners = outside
		}
		if absent := among(partners, free); len(absent) > 0 {
			direct = append(direct, op)
			r.blame(absent...)
		}
	}
	r.explainUnmatched(direct)
	if closed := r.ranksWhere(func(s snapshot.Snapshot) bool { return s.ClosedAt != "" && slices.Contains(r.Culprits, s.Rank) }); len(closed) > 0 {
		r.Evidence = append(r.Evidence, watchdog.NameRanks(closed)+" called Close without the send or the receive that another rank waits for")
		r.Advice = append(r.Advice, closedEarlyAdvice)
	}
	if slices.ContainsFunc(direct, func(op watchdog.Operation) bool {
		return op.Wait == watchdog.WaitSender && slices.Contains(running, op.Message.From)
	}) {
		r.Advice = append(r.Advice, "if a receive is meant to wait this long, as for the next request to a service, give it runtime.Listening")
	}
}

// blameWaitingPartners is for a job in which every rank that owes a send or a receive waits inside Sluice itself. It
// follows the waits from rank to rank, and blames the ranks at which they end or go round in a ring.
func (r draft) blameWaitingPartners() {
	ops := r.expectedMessages()
	if len(r.Culprits) > 0 || len(ops) == 0 {
		return
	}
	ends := slices.DeleteFunc(r.partnersOf(ops...), func(rank int) bool {
		return slices.ContainsFunc(ops, func(op watchdog.Operation) bool { return op.Rank == rank })
	})
	if len(ends) > 0 {
		r.blame(ends...)
		r.explainUnmatched(ops)
		return
	}
	// Take away the ranks that nobody waits for, until only rings are left.
	for before := 0; len(ops) != before; {
		before = len(ops)
		awaited := r.partnersOf(ops...)
		ops = slices.DeleteFunc(ops, func(op watchdog.Operation) bool { return !slices.Contains(awaited, op.Rank) })
	}
	r.blame(r.partnersOf(ops...)...)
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
	var wrongTags, wrongSources []string
	for _, receive := range unmatched {
		for _, send := range unmatched {
			if !isReceive(receive) || !isSend(send) {
				continue
			}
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
