package ledger

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/watchdog"
)

const (
	// ringEntries is how many recent quick operations a ledger keeps, and also how many slow ones.
	ringEntries = 256
	// An operation is slow if it takes at least slowTime. Unless the ledger is exact, times advance only at each Tick, so
	// a quick operation may seem to last a whole tick. The threshold is then coarseSlowTime, which is longer than that.
	slowTime       = 100 * time.Millisecond
	coarseSlowTime = 280 * time.Millisecond

	// retired is the status of an entry in a ring. Every reader but Past sees it as vacant.
	retired status = 1 << 32
)

// An Outcome is how an operation ended.
type Outcome struct {
	Err *fault.Error
	// Path is set only for a copy.
	Path region.Path
}

// past holds the operations that ended most recently. Nothing is copied: their entries wait in a ring before reuse.
type past struct {
	// elapsed is the time from epoch to the last tick. Unlike the coarse clock, it counts time spent suspended.
	elapsed atomic.Int64
	epoch   time.Time
	exact   bool

	quick, slow ring
}

type ring struct {
	count   uint64
	entries [ringEntries]*Entry
}

// BeExact times operations by the real clock, and counts every copy's bytes. Call it before the first operation.
func (l *Ledger) BeExact() { l.past.exact = true }

func (p *past) now() time.Duration {
	if p.exact {
		return time.Since(p.epoch)
	}
	return time.Duration(p.elapsed.Load())
}

// retire puts an entry in a ring, and returns the one that it displaces, or nil.
func (p *past) retire(e *Entry) *Entry {
	e.ended = p.now()
	r := &p.quick
	if p.isSlow(e) {
		r = &p.slow
	}
	r.count++
	e.serial = r.count
	e.status.Store(uint64(retired))
	place := &r.entries[r.count%ringEntries]
	e, *place = *place, e
	return e
}

func (p *past) isSlow(e *Entry) bool {
	took := e.ended - e.began
	return took >= slowTime && (p.exact || took >= coarseSlowTime)
}

// An Ended is an operation that has ended.
type Ended struct {
	watchdog.Operation
	Outcome
	Span         Span
	Began, Ended time.Time
	// Serial counts from 1, among the slow operations or among the quick ones.
	Serial uint64
}

// Past returns the recent slow operations, or the quick ones, in the order of their ends. It skips Serials up to above.
func (l *Ledger) Past(slow bool, above uint64) (ended []Ended) {
	l.visitIf(func(s status) bool { return s == retired }, func(e *Entry, _ status) {
		if l.past.isSlow(e) != slow || e.serial <= above {
			return
		}
		op := e.Describe()
		op.Rank = l.rank
		ended = append(ended, Ended{
			Operation: op, Outcome: e.Outcome, Span: e.Span, Serial: e.serial,
			Began: l.past.epoch.Add(e.began), Ended: l.past.epoch.Add(e.ended),
		})
	})
	slices.SortFunc(ended, func(a, b Ended) int { return cmp.Compare(a.Serial, b.Serial) })
	return ended
}
