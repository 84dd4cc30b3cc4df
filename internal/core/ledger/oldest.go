package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// A Pending is an unfinished operation, and the span that it belongs under.
type Pending struct {
	watchdog.Operation
	Span Span
}

// Oldest returns up to n of the unfinished operations for which keep is true, oldest
// first. A copy in several pieces is one of them.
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
		if !l.counts(s) {
			return
		}
		if p := (Pending{Operation: l.describe(e, s, now), Span: e.Span}); keep(&p.Operation) {
			if oldest = append(oldest, p); len(oldest) > 4*n {
				trim()
			}
		}
	})
	trim()
	return oldest
}
