package ledger

import (
	"cmp"
	"iter"
	"slices"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/watchdog"
)

const (
	// describedFeeders is how many feeders the description of a wait lists.
	describedFeeders = 32
	// A wait for a counter with more than probedFeeders feeders makes the watchdog probe only those that have a link to
	// this rank. Otherwise all ranks might connect to each other, and each is probed by its predecessor anyway.
	probedFeeders = 32
)

// A Counter is what observers see of a counter that copies signal.
type Counter struct {
	// Label and Feeders never change. Feeders holds ranks in ascending order.
	Label   string
	Feeders []int
	// Counts holds what each of the Feeders has added, and Total is their sum.
	Counts []cpu.Word
	Total  cpu.Word
}

// NewCounter returns a Counter at zero.
func NewCounter(label string, feeders []int) Counter {
	return Counter{Label: label, Feeders: feeders, Counts: make([]cpu.Word, len(feeders))}
}

// SetWanted records the count that a CounterWait waits for. It is kept in Shape, so that other entries do not grow.
func (i *Info) SetWanted(count uint64) { i.Shape[0] = int64(count) }

func (i *Info) wanted() uint64 { return uint64(i.Shape[0]) }

// describe adds the present counts to the description of a wait.
func (c *Counter) describe(d *watchdog.Counter) {
	d.Reached = c.Total.Load()
	feeders := make([]watchdog.Feeder, len(c.Feeders))
	for i, rank := range c.Feeders {
		feeders[i] = watchdog.Feeder{Rank: rank, Count: c.Counts[i].Load()}
	}
	slices.SortStableFunc(feeders, func(a, b watchdog.Feeder) int { return cmp.Compare(a.Count, b.Count) })
	d.Feeders = slices.Clone(feeders[:min(len(feeders), describedFeeders)])
	d.MoreFeeders = len(feeders) - len(d.Feeders)
}

// waitsOnFeeders reports whether a status is that of the first wait for a counter that has no single other rank as its
// feeder.
func (s status) waitsOnFeeders() bool {
	return s.state() == Started && s.wait() == OnCounter && s.peer() == NoPeer
}

// feedersToProbe yields the other ranks that the watchdog probes for a wait for a counter.
func (l *Ledger) feedersToProbe(e *Entry) iter.Seq[int] {
	return func(yield func(int) bool) {
		feeders := e.Detail.Counter.Feeders
		for _, rank := range feeders {
			if rank != l.rank && (len(feeders) <= probedFeeders || l.links[rank].Load() != nil) && !yield(rank) {
				return
			}
		}
	}
}
