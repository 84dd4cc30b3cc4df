package ledger

import (
	"cmp"

	"github.com/sluice/sluice/internal/base/snapshot"
)

// A copy of many fields, blocks or rows has an entry for each unfinished piece, on its requester
// and on the rank that serves it. Only the requester also has one for the whole. All figures
// count such a copy once.

// countServedInPieces returns how many of other ranks' copies have unfinished pieces here.
func (l *Ledger) countServedInPieces() int {
	served := map[snapshot.Ref]bool{}
	l.visitIf(func(s status) bool { return !s.vacant() && s.has(Partial) && l.counts(s) }, func(e *Entry, _ status) {
		if int(e.Requester) != l.rank {
			served[e.ref()] = true
		}
	})
	return len(served)
}

// A seenPiece is what the observer has read of a piece's entry.
type seenPiece struct {
	Entry
	seen status
}

// leadingPieces returns, for each copy with unfinished pieces, the one that the others are
// behind. What it waits for is what the copy waits for.
func (l *Ledger) leadingPieces() map[snapshot.Ref]*seenPiece {
	leading := map[snapshot.Ref]*seenPiece{}
	l.visitIf(func(s status) bool { return !s.vacant() && s.has(Partial) && !s.has(Disowned) }, func(e *Entry, s status) {
		best := leading[e.ref()]
		if best == nil {
			best = new(seenPiece)
			leading[e.ref()] = best
		} else if cmp.Or(cmp.Compare(s.state(), best.seen.state()), cmp.Compare(best.created, e.created), int(int32(best.seen.item()-s.item()))) <= 0 {
			return
		}
		best.Info, best.created, best.seen = e.Info, e.created, s
		best.Unwritten.Store(e.Unwritten.Load())
	})
	return leading
}
