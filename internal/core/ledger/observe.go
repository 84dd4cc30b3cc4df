package ledger

import (
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
)

// Tick sets the coarse clock that new entries are stamped with.
func (l *Ledger) Tick(now time.Duration) {
	l.clock.Store(int64(now))
	l.past.elapsed.Store(int64(time.Since(l.past.epoch)))
}

// Snapshot returns the counts, the marks and whom the rank waits on.
func (l *Ledger) Snapshot() snapshot.Snapshot {
	s := snapshot.Snapshot{Rank: l.rank, Copier: l.Copier.load(), GPU: l.GPU.load(), Waits: l.Waits.Load()}
	s.Started, s.Completed, _ = l.Copies.Load()
	s.Progress = s.Completed + l.Copies.Failed.Load() + l.ended.Load() + s.Copier.Marks + s.GPU.Marks

	// waitsOn has a bit for each kind of wait on a peer, and one for Link.Owed.
	const owed = 1 << waits
	var waitsOn []uint16
	anyPiece := false
	for status, n := range l.runs {
		if status.vacant() {
			continue
		}
		wait, peer, counts := status.wait(), status.peer(), l.counts(status)
		if peer != NoPeer {
			if waitsOn == nil {
				waitsOn = make([]uint16, len(l.links))
			}
			if waitsOn[peer] |= 1 << wait; counts && (wait == OnCredit || wait == OnPeer) {
				waitsOn[peer] |= owed
			}
		}
		if status.has(Partial) {
			anyPiece = true
		} else if counts {
			s.Unfinished += n
		}
		if status.has(Disowned) {
			s.Disowned += n
		}
		if counts && wait == OnTask {
			s.Running += n
		}
		if wait == OnPrecondition || wait == OnEvent {
			s.Blocked += n
		}
	}
	if anyPiece {
		s.Unfinished += l.countServedInPieces()
	}
	for peer := range l.links {
		if awaited := waitsOn != nil && waitsOn[peer] != 0; awaited || l.links[peer].Load() != nil {
			link := l.View(peer)
			if link.Awaited = awaited; awaited {
				link.Sending, link.Owed = waitsOn[peer]&(1<<OnLink) != 0, waitsOn[peer]&owed != 0
			}
			s.Links, s.Progress = append(s.Links, link), s.Progress+link.Sent+link.Received
		}
	}
	return s
}

// counts reports whether anybody expects an operation to end.
func (l *Ledger) counts(s status) bool {
	if s.unwanted() || s.has(Disowned) {
		return false
	}
	if peer := s.peer(); peer != NoPeer {
		marks := l.links[peer].Load()
		return marks == nil || !marks.GivenUp.Load()
	}
	return true
}

// View returns the marks of the link to one peer.
func (l *Ledger) View(peer int) snapshot.Link {
	view := snapshot.Link{Peer: peer}
	if marks := l.links[peer].Load(); marks != nil {
		view.Sent, view.Received = marks.Sent.Load(), marks.Received.Load()
		view.Connecting, view.Paused = marks.Connecting.Load(), marks.Paused.Load()
		view.GPUDirect = marks.GPUPuts.Load() > 0
		if failure := marks.Failure.Load(); failure != nil {
			view.Failure = *failure
		}
	}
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

// runs yields the entries' statuses, each with how many in a row have it. Most of a long
// backlog waits for the same thing.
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

// visit calls f for each entry that shows, which is not reused meanwhile.
func (l *Ledger) visit(f func(*Entry, status)) {
	l.visitIf(func(s status) bool { return !s.vacant() }, f)
}

func (l *Ledger) visitIf(wanted func(status) bool, f func(*Entry, status)) {
	for e, glimpse := range l.entries {
		if !wanted(glimpse) {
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

// Serving says, by rank, whose operations this rank is carrying out, or has yet to make room for.
func (l *Ledger) Serving() []bool {
	serving := make([]bool, len(l.links))
	for peer := range l.links {
		marks := l.links[peer].Load()
		serving[peer] = marks != nil && marks.WaitsForRoom.Load()
	}
	l.visit(func(e *Entry, _ status) {
		if e.Kind != Event {
			serving[e.Requester] = true
		}
	})
	return serving
}
