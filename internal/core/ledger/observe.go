package ledger

import (
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
)

// Tick sets the coarse clock, from which new entries take their creation time without reading the real one.
func (l *Ledger) Tick(now time.Duration) {
	l.clock.Store(int64(now))
	l.past.elapsed.Store(int64(time.Since(l.past.epoch)))
}

// Snapshot returns the rank's counters, and which peers it waits for.
func (l *Ledger) Snapshot() snapshot.Snapshot {
	s := snapshot.Snapshot{Rank: l.rank, Copier: l.Copier.load(), GPU: l.GPU.load(), Waits: l.Waits.Load()}
	s.Started, s.Completed, _ = l.Copies.Load()
	s.Progress = s.Completed + l.Copies.Failed.Load() + l.ended.Load() + s.Copier.Marks + s.GPU.Marks

	// waitsOn has, for each peer, a bit for each kind of wait and a bit for snapshot.Link.Owed.
	const owed = 1 << waits
	var waitsOn []uint32
	anyPiece, anyFeeders := false, false
	for status, n := range l.runs {
		if status.vacant() {
			continue
		}
		wait, peer, expected := status.wait(), status.peer(), l.expectedToEnd(status)
		if peer != NoPeer {
			if waitsOn == nil {
				waitsOn = make([]uint32, len(l.links))
			}
			waitsOn[peer] |= 1 << wait
			if expected && (wait == OnCredit || wait == OnPeer) {
				waitsOn[peer] |= owed
			}
		}
		anyFeeders = anyFeeders || status.waitsOnFeeders()
		if status.has(Partial) {
			anyPiece = true
		} else if expected {
			s.Unfinished += n
		}
		if status.has(Disowned) {
			s.Disowned += n
		}
		if expected && wait == OnTask {
			s.Running += n
		}
		if wait == OnPrecondition || wait == OnEvent {
			s.Blocked += n
		}
	}
	if anyPiece {
		s.Unfinished += l.countServedInPieces()
	}
	if l.anyExpected.Load() {
		l.describeExpected(&s)
	}
	if anyFeeders {
		if waitsOn == nil {
			waitsOn = make([]uint32, len(l.links))
		}
		l.visitIf(status.waitsOnFeeders, func(e *Entry, _ status) {
			for rank := range l.feedersToProbe(e) {
				waitsOn[rank] |= 1 << OnCounter
			}
		})
	}
	for peer := range l.links {
		if awaited := waitsOn != nil && waitsOn[peer] != 0; awaited || l.links[peer].Load() != nil {
			link := l.View(peer)
			if awaited {
				link.Awaited, link.Sending, link.Owed = true, waitsOn[peer]&(1<<OnLink) != 0, waitsOn[peer]&owed != 0
			}
			s.Links = append(s.Links, link)
			s.Progress += link.Sent + link.Received
		}
	}
	return s
}

// expectedToEnd reports false for an unwatched user event, and for an operation that a verdict has given up on.
func (l *Ledger) expectedToEnd(s status) bool {
	if s.unwatched() || s.has(Disowned) {
		return false
	}
	if peer := s.peer(); peer != NoPeer {
		counters := l.links[peer].Load()
		return counters == nil || !counters.GivenUp.Load()
	}
	return true
}

// View returns the counters of the link to one peer.
func (l *Ledger) View(peer int) snapshot.Link {
	var view snapshot.Link
	if counters := l.links[peer].Load(); counters != nil {
		view = counters.View()
		view.GPUDirect = counters.GPUPuts.Load() > 0
	}
	view.Peer = peer
	return view
}

func (w *Work) load() snapshot.Work {
	finished := w.Finished.Load()
	return snapshot.Work{Pending: w.Given.Load() > finished, Marks: finished}
}

func (l *Ledger) entries(yield func(*Entry, status) bool) {
	for _, c := range *l.chunks.Load() {
		if c.used.Load() == 0 {
			continue
		}
		for i := range c.entries {
			if !yield(&c.entries[i], status(c.statuses[i].Load())) {
				return
			}
		}
	}
}

// runs yields each run of entries with the same status once, with its length. Most of a long backlog has one status.
func (l *Ledger) runs(yield func(status, int) bool) {
	last, n := status(vacant), 0
	for _, next := range l.entries {
		if next != last {
			if !yield(last, n) {
				return
			}
			last, n = next, 0
		}
		n++
	}
	yield(last, n)
}

// visit calls f for each visible entry. The entry is not reused during the call.
func (l *Ledger) visit(f func(*Entry, status)) {
	l.visitIf(func(s status) bool { return !s.vacant() }, f)
}

func (l *Ledger) visitIf(wanted func(status) bool, f func(*Entry, status)) {
	for e, first := range l.entries {
		if !wanted(first) {
			continue
		}
		l.readers.Lock()
		l.reading.Store(e)
		if status := status(e.status.Load()); wanted(status) {
			f(e, status)
		}
		l.reading.Store(nil)
		l.readers.Unlock()
	}
}

// Serving reports, for each rank, whether this rank is carrying out one of its operations, or has yet to grant it room
// for a task's argument.
func (l *Ledger) Serving() []bool {
	serving := make([]bool, len(l.links))
	for peer := range l.links {
		counters := l.links[peer].Load()
		serving[peer] = counters != nil && counters.WaitsForRoom.Load()
	}
	l.visit(func(e *Entry, _ status) {
		if e.Kind != Event {
			serving[e.Requester] = true
		}
	})
	return serving
}

// countServedInPieces returns how many of other ranks' copies have unfinished pieces here.
//
// A copy of many fields, blocks or rows has an entry for each unfinished piece, both on its requester and on the rank
// that serves it. Only the requester also has an entry for the whole copy. All figures count such a copy once.
func (l *Ledger) countServedInPieces() int {
	served := map[snapshot.Ref]bool{}
	l.visitIf(func(s status) bool { return !s.vacant() && s.has(Partial) && l.expectedToEnd(s) }, func(e *Entry, _ status) {
		if int(e.Requester) != l.rank {
			served[e.ref()] = true
		}
	})
	return len(served)
}
