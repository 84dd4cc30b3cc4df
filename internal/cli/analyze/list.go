package analyze

import "iter"

// A List is some unfinished copies, oldest first. A log may leave millions, so each is
// described only when it is asked for.
type List struct {
	tracker *tracker
	copies  []*copyState
}

// Len returns the number of copies.
func (l List) Len() int { return len(l.copies) }

// All describes the copies in order.
func (l List) All() iter.Seq[Copy] {
	return func(yield func(Copy) bool) {
		for _, op := range l.copies {
			if !yield(l.tracker.describe(op)) {
				return
			}
		}
	}
}

// A tally sums up the stuck copies.
type tally struct {
	// located counts the copies of which an end is known, and ends those that each rank is an end of.
	located int
	ends    map[int]int
	// drivers holds the ranks that move some copy's bytes.
	drivers map[int]bool
	// verdicts counts the copies that Sluice failed with each error.
	verdicts       map[string]int64
	hasRemoteWrite bool
}

func tallyOf(stuck List) tally {
	t := tally{ends: map[int]int{}, drivers: map[int]bool{}, verdicts: map[string]int64{}}
	for c := range stuck.All() {
		if c.SrcRank != nil || c.DstRank != nil {
			t.located++
		}
		if c.SrcRank != nil {
			t.ends[*c.SrcRank]++
		}
		if c.DstRank != nil && (c.SrcRank == nil || *c.SrcRank != *c.DstRank) {
			t.ends[*c.DstRank]++
		}
		if c.driver != noRank {
			t.drivers[c.driver] = true
		}
		if c.Error != "" {
			t.verdicts[c.Error]++
		}
		t.hasRemoteWrite = t.hasRemoteWrite || c.RemoteWrite
	}
	return t
}
