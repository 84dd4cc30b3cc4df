package ledger

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/watchdog"
)

const (
	// ringEntries is how many of the latest operations a ledger keeps, and how many of
	// the latest slow ones.
	ringEntries = 256
	// An operation is slow from slowTime on. By the coarse clock a quick one may seem to
	// last a tick, so then it takes coarseSlowTime, which is more than the longest.
	slowTime       = 100 * time.Millisecond
	coarseSlowTime = 280 * time.Millisecond

	// retired is the status of an entry in a ring. It is vacant to all but Past.
	retired status = 1 << 32
)

// An Outcome is how an operation ended.
type Outcome struct {
	Err *fault.Error
	// Path is the code of a copy's.
	Path uint8
}

// The past is the operations that ended last. Nothing is copied for it: their
// entries wait in a ring before they are reused.
type past struct {
	// elapsed is the time since epoch at the last tick. Unlike the ledger's clock, it
	// runs on while the process is suspended.
	elapsed atomic.Int64
	epoch   time.Time
	exact   bool

	quick, slow ring
}

type ring struct {
	count   uint64
	entries [ringEntries]*Entry
}

// BeExact has operations timed by the real clock, and every copy's bytes counted. It
// must come before the first operation.
func (l *Ledger) BeExact() { l.past.exact = true }

func (p *past) now() time.Duration {
	if p.exact {
		return time.Since(p.epoch)
	}
	return time.Duration(p.elapsed.Load())
}

// retire puts an entry in a ring, and returns the one that it displaces, or nil.
func (p *past) retire(e *Entry) *Entry {
	r := &p.quick
	if e.ended = p.now(); p.isSlow(e) {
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
	// Serial counts from 1, among the slow operations or among the others.
	Serial uint64
}

// Past returns the latest slow operations, or the latest others, whose serial numbers
// are above one. They are in the order in which they ended.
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
