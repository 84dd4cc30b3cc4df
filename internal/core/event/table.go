package event

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
)

const (
	chunkSlots = 256
	// maxUnobserved is how many failures are kept for Unobserved after newer ones have displaced them.
	maxUnobserved = 16
)

// A slot holds one unfired event at a time.
type slot struct {
	// pending is the number of that event, or 0.
	pending cpu.Word
	// lastFailed is the highest number that has failed in this slot. It is stored before pending is cleared, so a
	// reader without the lock never sees a false success.
	lastFailed atomic.Uint64
	// This slot's failures that newer ones have displaced have numbers in this range.
	forgottenFrom, forgottenTo uint64
	watches                    *Watch
}

// A Table holds a rank's events. Succeeded is safe for concurrent use, and all other methods need the rank's lock.
type Table struct {
	rank        int32
	incarnation uint32

	chunks atomic.Pointer[[]*[chunkSlots]slot]
	free   []uint32
	issued uint64

	maxFailures int
	failures    map[uint64]*Failure
	failed      fifo.Queue[ID] // the keys of failures, oldest first
	// unobserved holds the first failures that were displaced before they were observed. One is not enough, since it may
	// yet be observed through a dependent event. If there are too many, the error in lost stands for the rest.
	unobserved []*Failure
	lost       *Failure

	spare fifo.FreeList[Watch]
	// due holds the watches of fired events whose watchers have yet to be called. notifying is set while notify is
	// calling them.
	due       fifo.Queue[*Watch]
	notifying bool
}

// NewTable returns a table that remembers the latest maxFailures failures.
func NewTable(rank int, incarnation uint32, maxFailures int) *Table {
	t := &Table{rank: int32(rank), incarnation: incarnation, maxFailures: maxFailures, failures: map[uint64]*Failure{}}
	t.chunks.Store(new([]*[chunkSlots]slot))
	return t
}

// slot returns the slot of id, or nil if id is not this table's.
func (t *Table) slot(id ID) *slot {
	chunks := *t.chunks.Load()
	if id.Rank != t.rank || id.Incarnation != t.incarnation || int(id.Slot/chunkSlots) >= len(chunks) {
		return nil
	}
	return &chunks[id.Slot/chunkSlots][id.Slot%chunkSlots]
}

// New returns an unfired event.
func (t *Table) New() ID {
	if len(t.free) == 0 {
		chunks := append(*t.chunks.Load(), new([chunkSlots]slot)) // Readers keep the shorter slice.
		t.chunks.Store(&chunks)
		for i := range chunkSlots {
			t.free = append(t.free, uint32(len(chunks)*chunkSlots-1-i))
		}
	}
	t.issued++
	id := ID{Number: t.issued, Slot: t.free[len(t.free)-1], Rank: t.rank, Incarnation: t.incarnation}
	t.free = t.free[:len(t.free)-1]
	t.slot(id).pending.Store(id.Number)
	return id
}

// Succeeded reports whether id is known to have succeeded. It needs no lock, and may miss a success that Result finds.
func (t *Table) Succeeded(id ID) bool {
	if id.Number == 0 {
		return true
	}
	s := t.slot(id)
	return s != nil && s.pending.Load() != id.Number && s.lastFailed.Load() < id.Number
}

// MayHaveFailed reports false if id is known not to have failed so far. It needs no lock.
func (t *Table) MayHaveFailed(id ID) bool {
	s := t.slot(id)
	return id.Number != 0 && (s == nil || s.lastFailed.Load() >= id.Number)
}

// Result reports whether id has fired and, if it failed, why.
func (t *Table) Result(id ID) (fired bool, failure *Failure) {
	if id.Number == 0 {
		return true, nil
	}
	s := t.slot(id)
	switch {
	case s == nil || id.Number > t.issued:
		return true, &Failure{Err: Foreign(id)}
	case s.pending.Load() == id.Number:
		return false, nil
	case t.failures[id.Number] != nil:
		return true, t.failures[id.Number]
	case s.forgottenFrom <= id.Number && id.Number <= s.forgottenTo:
		return true, &Failure{Err: fault.New(fault.Forgotten,
			"%v may have failed, but %d later failures have displaced its result; wait for events sooner", id, t.maxFailures)}
	}
	return true, nil
}

// Foreign returns the error for an event that no rank of the job made.
func Foreign(id ID) *fault.Error {
	return fault.New(fault.Handle, "%v is not an event of this job; use events only with the job that made them", id)
}

// Fire ends an event, with a failure or nil, and calls its watchers. If they fire more events, those events' watchers
// are queued, so a long chain does not grow the stack.
func (t *Table) Fire(id ID, failure *Failure) {
	s := t.slot(id)
	if s.pending.Load() != id.Number {
		panic(fmt.Sprintf("event: %v fired twice", id))
	}
	if failure != nil {
		t.remember(id, failure)
		s.lastFailed.Store(id.Number)
	}
	s.pending.Store(0)
	t.free = append(t.free, id.Slot)
	if s.watches != nil {
		t.notify(s, failure)
	}
}

func (t *Table) remember(id ID, failure *Failure) {
	if t.failed.Len() == t.maxFailures {
		oldest := t.failed.Pop()
		t.keepUnobserved(t.failures[oldest.Number])
		delete(t.failures, oldest.Number)
		s := t.slot(oldest)
		if s.forgottenFrom == 0 {
			s.forgottenFrom = oldest.Number
		}
		s.forgottenTo = oldest.Number
	}
	t.failures[id.Number] = failure
	t.failed.Push(id)
}

func (t *Table) keepUnobserved(f *Failure) {
	if f.Observed || t.lost != nil || slices.Contains(t.unobserved, f) {
		return
	}
	t.unobserved = slices.DeleteFunc(t.unobserved, func(kept *Failure) bool { return kept.Observed })
	if len(t.unobserved) < maxUnobserved {
		t.unobserved = append(t.unobserved, f)
		return
	}
	t.lost = &Failure{Err: fault.New(fault.Forgotten,
		"operations failed that nobody had waited for, and later failures have displaced them; one was: %v", f)}
}

// Unobserved returns the first failure that has not been observed, or nil.
func (t *Table) Unobserved() *Failure {
	for _, f := range t.unobserved {
		if !f.Observed {
			return f
		}
	}
	if t.lost != nil {
		return t.lost
	}
	for i := range t.failed.Len() {
		if f := t.failures[t.failed.At(i).Number]; !f.Observed {
			return f
		}
	}
	return nil
}
