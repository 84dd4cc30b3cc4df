package counter

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
)

// onVerdict fails the counters that have lost a feeder, and the signals to a rank that is lost. Nothing says how much
// more a feeder was going to add, so any one of them fails the counter.
func (t *Table) onVerdict(v *ops.Verdict) {
	affects := func(rank int) bool { return v.Affects(t.rank, rank) }
	t.cutOff = append(t.cutOff, v.Closed...)
	for _, c := range t.allCounters() {
		if c.failure == nil && slices.ContainsFunc(c.Feeders, affects) {
			t.stop(c, &event.Failure{Err: v.Err, Safe: t.whenSeparated(c)})
		}
	}
	for _, a := range t.adds.Values() {
		if a.inTable.Listed() && affects(a.owner) {
			a.Stop(v.Err)
		}
	}
	maps.DeleteFunc(t.feeds, func(id ID, _ *Feed) bool { return affects(int(id.Rank)) })
}

// A separation is the MemorySafe event of a counter whose lost feeders may still be writing this rank's memory.
type separation struct {
	ops.Op
	ranks   []int
	inTable fifo.Link[*separation]
}

func (*separation) Start()   {}
func (*separation) Recycle() {}

// whenSeparated returns an event that fires once the feeders that have been cut off can write nothing more here.
func (t *Table) whenSeparated(c *counter) event.ID {
	ranks := slices.DeleteFunc(slices.Clone(t.cutOff), func(rank int) bool {
		_, feeds := slices.BinarySearch(c.Feeders, rank)
		return !feeds || t.separated(rank)
	})
	if len(ranks) == 0 {
		return event.ID{}
	}
	s := &separation{ranks: ranks}
	safe := t.core.OpenSafeEvent(&s.Op, s, ledger.Cancel, ranks[0])
	t.separations.Push(&s.inTable, s)
	return safe
}

// Recheck fires the MemorySafe events whose ranks have all stopped.
func (t *Table) Recheck() {
	for _, s := range t.separations.Values() {
		s.ranks = slices.DeleteFunc(s.ranks, t.separated)
		if len(s.ranks) == 0 && s.inTable.Listed() {
			t.separations.Remove(&s.inTable)
			t.core.Finish(&s.Op, nil)
		}
	}
}
