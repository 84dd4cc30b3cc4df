package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// A shelf holds operations that are alike, of which a report needs only the oldest.
type shelf struct {
	kind     Kind
	wait     watchdog.Wait
	involved bool
	group    string
}

// DescribePending adds to s the oldest few operations of each kind and wait, the oldest few
// that need any of some ranks, and the counts of all.
func (l *Ledger) DescribePending(s *snapshot.Snapshot, few int, ranks []int) {
	suspected, bound := make([]bool, len(l.links)), map[snapshot.Ref]bool{}
	for _, rank := range ranks {
		suspected[rank] = true
	}
	l.visit(func(e *Entry, _ status) {
		if e.Kind == Trigger {
			bound[e.Detail.Target] = true
		}
	})

	now := time.Duration(l.clock.Load())
	shelves, backlogs := map[shelf][]watchdog.Operation{}, map[shelf]*watchdog.Backlog{}
	s.Members = map[string][]int{}
	sentTo := map[uint64]int{}
	add := func(e *Entry, status status) {
		key := shelf{kind: e.Kind, wait: l.waitOf(status)}
		if backlogs[key] == nil {
			backlogs[key] = &watchdog.Backlog{Kind: e.Kind.String(), Wait: key.wait}
		}
		tally(backlogs[key], status.peer())
		if key.involved = e.needs(suspected, status); e.Kind == Collective {
			group := e.Detail.Group
			if key = (shelf{group: group.String()}); group.Name != "" {
				s.Members[key.group] = group.Ranks
			}
		}
		age := (now - e.created).Seconds()
		at, _ := slices.BinarySearchFunc(shelves[key], e, func(op watchdog.Operation, e *Entry) int {
			return cmp.Or(cmp.Compare(age, op.AgeSeconds), cmp.Compare(op.Number, e.Number))
		})
		if at < few {
			kept := slices.Insert(shelves[key], at, l.describe(e, status, now))
			shelves[key] = kept[:min(len(kept), few)]
			if e.Kind == UserEvent && e.Detail.SentTo() != NoPeer {
				sentTo[e.Number] = e.Detail.SentTo()
			}
		}
	}
	leading := l.leadingPieces()
	l.visit(func(e *Entry, status status) {
		switch {
		case status.unwanted() || status.has(Disowned) && status.wait() != OnTask:
			// A task that still runs keeps its worker from others, whatever has become of its requester.
		case e.Kind == UserEvent && (bound[e.ref()] || status.peer() != NoPeer):
			// A user event with a trigger only passes on the trigger's wait.
		case status.has(Partial) || e.Kind == Copy && leading[e.ref()] != nil:
		default:
			add(e, status)
		}
	})
	for _, piece := range leading {
		add(&piece.Entry, piece.seen)
	}
	s.Pending = slices.Concat(slices.Collect(maps.Values(shelves))...)
	for _, op := range s.Pending {
		if to, sent := sentTo[op.Number]; sent && op.Wait == watchdog.WaitTrigger {
			s.Sent = append(s.Sent, snapshot.SentEvent{Number: op.Number, To: to})
		}
	}
	for _, b := range backlogs {
		s.Backlog = append(s.Backlog, *b)
	}
}

func tally(b *watchdog.Backlog, peer int) {
	b.Count++
	if at, found := slices.BinarySearch(b.Peers, peer); !found && peer != NoPeer {
		b.Peers = slices.Insert(b.Peers, at, peer)
	}
}

// needs is detect.Needs for an entry.
func (e *Entry) needs(ranks []bool, s status) bool {
	return s.peer() != NoPeer && ranks[s.peer()] ||
		(e.Kind == Task || e.Kind.MovesData()) && ranks[e.Dst.Rank] || e.Kind.MovesData() && ranks[e.Src.Rank]
}

// ahead returns how many items leave before that of an operation which waits on a link.
func (l *Ledger) ahead(s status) int32 {
	return int32(s.item() - uint32(l.Link(s.peer()).Item.Load()))
}

func (l *Ledger) waitOf(s status) watchdog.Wait {
	if s.wait() == OnLink && l.ahead(s) >= 0 && l.Link(s.peer()).Starved.Load() {
		return watchdog.WaitBuffer
	}
	return waitNames[s.wait()]
}

// Describe is for the owner, which holds its lock.
func (l *Ledger) Describe(e *Entry) watchdog.Operation {
	return l.describe(e, status(e.status.Load()), time.Duration(l.clock.Load()))
}

func (l *Ledger) describe(e *Entry, s status, now time.Duration) watchdog.Operation {
	op := e.Describe()
	op.Rank, op.Wait, op.Peer, op.AgeSeconds = l.rank, l.waitOf(s), s.peer(), (now - e.created).Seconds()
	if op.TraceID == "" && l.Tracer != nil {
		op.TraceID = l.Tracer.TraceOf(op.Requester, op.Number).String()
	}
	switch wait := s.wait(); {
	case wait == OnTask || wait == OnEvent || wait == OnAdmission:
		op.Task.Goroutine = e.Goroutine.Load()
	case wait != OnLink || op.Copy == nil:
	case l.ahead(s) < 0:
		op.Copy.SentBytes = op.Copy.Bytes() - e.Unwritten.Load()
	case l.ahead(s) == 0:
		op.Copy.SentBytes = l.Link(op.Peer).ItemSent.Load()
	}
	return op
}
