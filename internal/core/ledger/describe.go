package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// A category is a set of similar operations, of which a report shows only the oldest few.
type category struct {
	kind     Kind
	wait     watchdog.Wait
	involved bool
	// first is set for the first wait for a counter, so that one counter's waits cannot displace the other counters'.
	first bool
	group string
}

// DescribePending adds to s the counts of all unfinished operations, and describes the oldest of each kind and wait, up
// to few of each. Those that need any of the given ranks are chosen separately, so that others cannot displace them.
// mismatchIn names the group in which another rank has found a mismatch, if any.
func (l *Ledger) DescribePending(s *snapshot.Snapshot, few int, ranks []int, mismatchIn string) {
	suspected := make([]bool, len(l.links))
	for _, rank := range ranks {
		suspected[rank] = true
	}
	hasTrigger := map[snapshot.Ref]bool{}
	l.visit(func(e *Entry, _ status) {
		if e.Kind == Trigger {
			hasTrigger[e.Detail.Target] = true
		}
	})

	now := time.Duration(l.clock.Load())
	oldest, backlogs := map[category][]watchdog.Operation{}, map[category]*watchdog.Backlog{}
	s.Members = map[string][]int{}
	sentTo, mismatched := map[uint64]int{}, map[category][]watchdog.Operation{}
	add := func(e *Entry, status status) {
		key := category{kind: e.Kind, wait: l.waitOf(status)}
		if backlogs[key] == nil {
			backlogs[key] = &watchdog.Backlog{Kind: e.Kind.String(), Wait: key.wait}
		}
		b := backlogs[key]
		b.Count++
		peer := e.awaitedPeer(status)
		if at, found := slices.BinarySearch(b.Peers, peer); !found && peer != NoPeer {
			b.Peers = slices.Insert(b.Peers, at, peer)
		}
		if status.waitsOnFeeders() {
			b.Peers = snapshot.Union(b.Peers, slices.Collect(l.feedersToProbe(e)))
		}
		key.involved = e.needs(suspected, status)
		key.first = status.wait() == OnCounter && status.state() == Started
		if e.Kind == Collective {
			group := e.Detail.Group
			key = category{group: group.String()}
			if group.Name != "" {
				s.Members[key.group] = group.Ranks
			}
			// The news of a mismatch may not have reached this rank. The call at fault is then the first that is not agreed.
			differs := status.mismatched() || key.group == mismatchIn && e.Agreed.Load() != e.Number
			if first := mismatched[key]; differs && (first == nil || e.Number < first[0].Number) {
				mismatched[key] = []watchdog.Operation{l.describe(e, status, now)}
			}
		}
		age := (now - e.created).Seconds()
		at, _ := slices.BinarySearchFunc(oldest[key], e, func(op watchdog.Operation, e *Entry) int {
			return cmp.Or(cmp.Compare(age, op.AgeSeconds), cmp.Compare(op.Number, e.Number))
		})
		if at < few {
			kept := slices.Insert(oldest[key], at, l.describe(e, status, now))
			oldest[key] = kept[:min(len(kept), few)]
			if e.Kind == UserEvent && e.Detail.SentTo() != NoPeer {
				sentTo[e.Number] = e.Detail.SentTo()
			}
		}
	}
	leading := l.leadingPieces()
	l.visit(func(e *Entry, status status) {
		switch {
		case status.unwatched() || status.has(Disowned) && status.wait() != OnTask:
			// A disowned task that still runs is not skipped, because it keeps a worker from other tasks.
		case e.Kind == UserEvent && (hasTrigger[e.ref()] || status.peer() != NoPeer):
			// The user event's trigger shows what it waits for.
		case status.has(Partial) || e.Kind == Copy && leading[e.ref()] != nil:
			// A copy in pieces is represented by its most advanced piece, which is added below.
		default:
			add(e, status)
		}
	})
	for _, piece := range leading {
		add(&piece.Entry, piece.seen)
	}
	// A report takes a group's first call here as the one that differs, though earlier calls may still be moving data.
	maps.Copy(oldest, mismatched)
	s.Pending = slices.Concat(slices.Collect(maps.Values(oldest))...)
	for _, op := range s.Pending {
		if to, sent := sentTo[op.Number]; sent && op.Wait == watchdog.WaitTrigger {
			s.Sent = append(s.Sent, snapshot.SentEvent{Number: op.Number, To: to})
		}
	}
	for _, b := range backlogs {
		s.Backlog = append(s.Backlog, *b)
	}
}

// needs is snapshot.Needs for an entry. ranks is indexed by rank.
func (e *Entry) needs(ranks []bool, s status) bool {
	return s.peer() != NoPeer && ranks[s.peer()] ||
		s.waitsOnFeeders() && slices.ContainsFunc(e.Detail.Counter.Feeders, func(rank int) bool { return ranks[rank] }) ||
		(e.Kind == Task || e.Kind.MovesData()) && ranks[e.Dst.Rank] || e.Kind.MovesData() && ranks[e.Src.Rank] ||
		e.exchangesWith(ranks)
}

// itemsAhead returns how many items must be sent before an operation's item. It is negative after its own.
func (l *Ledger) itemsAhead(s status) int32 {
	return int32(s.item() - uint32(l.Link(s.peer()).Item.Load()))
}

func (l *Ledger) waitOf(s status) watchdog.Wait {
	if s.wait() == OnLink && l.itemsAhead(s) >= 0 && l.Link(s.peer()).Starved.Load() {
		return watchdog.WaitBuffer
	}
	if s.wait() == OnWorker && l.TasksHeld.Load() {
		return watchdog.WaitSetup
	}
	return waitNames[s.wait()]
}

// Describe returns a description of an entry, with its current wait. It needs the rank's lock.
func (l *Ledger) Describe(e *Entry) watchdog.Operation {
	return l.describe(e, status(e.status.Load()), time.Duration(l.clock.Load()))
}

func (l *Ledger) describe(e *Entry, s status, now time.Duration) watchdog.Operation {
	op := e.Describe()
	op.Rank, op.Wait, op.Peer, op.AgeSeconds = l.rank, l.waitOf(s), e.awaitedPeer(s), (now - e.created).Seconds()
	if op.TraceID == "" && l.Tracer != nil {
		op.TraceID = l.Tracer.TraceOf(op.Requester, op.Number).String()
	}
	switch wait := s.wait(); {
	case e.Kind == CounterWait:
		e.Detail.Counter.describe(op.Counter)
	case wait == OnTask || wait == OnEvent || wait == OnAdmission:
		op.Task.Goroutine = e.Goroutine.Load()
	case wait != OnLink || op.Copy == nil:
	case l.itemsAhead(s) < 0:
		op.Copy.SentBytes = max(op.Copy.Bytes()-e.Unwritten.Load(), 0)
	case l.itemsAhead(s) == 0:
		op.Copy.SentBytes = l.Link(op.Peer).ItemSent.Load()
	}
	return op
}

// A Pending is an unfinished operation, with its trace context.
type Pending struct {
	watchdog.Operation
	Span Span
}

// Oldest returns up to n unfinished operations for which keep is true, oldest first. A copy in pieces counts once.
func (l *Ledger) Oldest(n int, keep func(*watchdog.Operation) bool) (oldest []Pending) {
	trim := func() {
		slices.SortStableFunc(oldest, func(a, b Pending) int {
			return cmp.Or(cmp.Compare(b.AgeSeconds, a.AgeSeconds), cmp.Compare(a.Number, b.Number))
		})
		seen := map[snapshot.Ref]bool{}
		oldest = slices.DeleteFunc(oldest, func(p Pending) bool {
			ref := snapshot.Ref{Rank: p.Requester, Number: p.Number}
			if seen[ref] || len(seen) == n {
				return true
			}
			seen[ref] = true
			return false
		})
	}
	now := time.Duration(l.clock.Load())
	l.visit(func(e *Entry, s status) {
		if !l.expectedToEnd(s) {
			return
		}
		if p := (Pending{Operation: l.describe(e, s, now), Span: e.Span}); keep(&p.Operation) {
			oldest = append(oldest, p)
			if len(oldest) > 4*n {
				trim()
			}
		}
	})
	trim()
	return oldest
}

// A seenPiece is what an observer has read from the entry of one piece of a copy.
type seenPiece struct {
	Entry
	seen status
}

// leadingPieces returns the most advanced unfinished piece of each copy. Its wait stands for the whole copy's.
func (l *Ledger) leadingPieces() map[snapshot.Ref]*seenPiece {
	leading := map[snapshot.Ref]*seenPiece{}
	l.visitIf(func(s status) bool { return !s.vacant() && s.has(Partial) && !s.has(Disowned) }, func(e *Entry, s status) {
		best := leading[e.ref()]
		if best == nil {
			best = new(seenPiece)
			leading[e.ref()] = best
		} else if cmp.Or(cmp.Compare(s.state(), best.seen.state()), cmp.Compare(best.created, e.created), int(int32(best.seen.item()-s.item()))) <= 0 {
			return // The best piece has the later state, or else is older, or else is earlier in the flow.
		}
		best.Info, best.created, best.seen = e.Info, e.created, s
		best.Unwritten.Store(e.Unwritten.Load())
	})
	return leading
}
