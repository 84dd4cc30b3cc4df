// Package counter has the counters that copies signal, and the waits for them.
//
// A counter belongs to one rank, its owner. Its feeders are the ranks that may submit operations which signal it. A
// signal has these stages:
//
//  1. The feeder gives it the next sequence number for that counter, when its operation starts (feed.go).
//  2. It travels in the head of its copy's item, and arrives when the item's bytes are visible (incoming.go). If the
//     bytes take no link, it follows them alone (send.go), as does a signal that has no bytes (add.go).
//  3. The owner counts each feeder's signals in the order of their numbers, whatever paths they took (order.go).
//  4. The waits that the new count satisfies succeed (wait.go).
//
// If an operation fails for any reason, its feeder sends the error in place of the signal. A counter also fails when a
// verdict cuts off one of its feeders (verdict.go). A counter that has failed counts nothing more.
//
// Unless they say otherwise, the methods need the rank's lock.
package counter

import (
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/watchdog"
)

// An ID names a counter anywhere in the job.
type ID struct {
	// Number counts the owner's counters from 1, and is never reused.
	Number      uint64
	Rank        int32
	Incarnation uint32
}

func (id ID) String() string { return fmt.Sprintf("counter %d:%d", id.Rank, id.Number) }

// A Table holds the counters that a rank owns, and its state as a feeder of any rank's.
type Table struct {
	core *ops.Core
	node *progress.Node
	rank int

	lastNumber uint64
	counters   map[uint64]*counter
	// feeds has an entry for each counter that this rank has signaled, until its owner answers that it is gone.
	feeds   map[ID]*Feed
	inboxes link.PerLane[inbox]
	// adds lists the calls of Add that wait for an answer.
	adds fifo.List[*add]

	// separated reports whether a rank that a verdict has cut off can no longer write this rank's memory.
	separated func(rank int) bool
	// cutOff holds the ranks whose links verdicts have closed.
	cutOff      []int
	separations fifo.List[*separation]

	spareWaits   fifo.FreeList[wait]
	spareAdds    fifo.FreeList[add]
	spareNotices fifo.FreeList[notice]
	sparePending fifo.FreeList[Pending]
}

// A counter is one of this rank's.
type counter struct {
	id ID
	// The watchdog reads detail, which points at the counts and the feeders.
	detail ledger.Detail
	ledger.Counter
	// orders has an entry for each of the Feeders, which is nil until that feeder is heard from.
	orders []*order
	// failure is set once the count has stopped for good, because of an error or of Free.
	failure *event.Failure
	waits   waitHeap
	// hasUncountedWait is set while one of the counter's waits has no place under -ll:inflight.
	hasUncountedWait bool
}

func (c *counter) String() string {
	if c.Label == "" {
		return c.id.String()
	}
	return fmt.Sprintf("%v %q", c.id, c.Label)
}

// NewTable returns a Table. Call it before Node.Start, and call Recheck whenever the result of separated may have
// changed.
func NewTable(core *ops.Core, separated func(rank int) bool) *Table {
	node := core.Node
	t := &Table{
		core: core, node: node, rank: node.Rank(), separated: separated,
		counters: map[uint64]*counter{}, feeds: map[ID]*Feed{},
	}
	node.Handle(wire.Signal, t.onSignal)
	node.HandleItems(wire.CheckedSignal, t.onCheckedSignal)
	node.Handle(wire.SignalFailed, t.onSignalFailed)
	node.Handle(wire.CounterGone, t.onCounterGone)
	core.OnVerdict(t.onVerdict)
	core.OnNothingLeft(t.failAllWaits)
	return t
}

// New returns a counter at zero. With no feeders, every rank that this one can still reach is a feeder. It takes the
// lock.
func (t *Table) New(label string, site ledger.Site, feeders []int) (ID, error) {
	t.node.Lock()
	defer t.node.FlushAndUnlock()
	feeders, err := t.checkFeeders(feeders)
	if err != nil {
		return ID{}, err.In("NewCounter")
	}
	t.lastNumber++
	c := &counter{id: t.idOf(t.rank, t.lastNumber)}
	c.Counter = ledger.NewCounter(label, feeders)
	c.detail.Site, c.detail.Counter = site, &c.Counter
	c.orders = make([]*order, len(feeders))
	t.counters[c.id.Number] = c
	return c.id, nil
}

// checkFeeders returns the feeders of a new counter, in ascending order and each once.
func (t *Table) checkFeeders(listed []int) (feeders []int, _ *fault.Error) {
	if err := t.core.RankError(t.rank); err != nil {
		return nil, err
	}
	for _, rank := range listed {
		if rank < 0 || rank >= t.node.Ranks() {
			return nil, fault.New(fault.Invalid, "feeder %d is not a rank of this job; give ranks from 0 to %d", rank, t.node.Ranks()-1)
		}
		if err := t.core.RankError(rank); err != nil {
			return nil, err
		}
	}
	if len(listed) > 0 {
		return slices.Compact(slices.Sorted(slices.Values(listed))), nil
	}
	for rank := range t.node.Ranks() {
		if t.core.RankError(rank) == nil {
			feeders = append(feeders, rank)
		}
	}
	return feeders, nil
}

// Check returns an error unless a rank of this job has made the counter. It needs no lock.
func (t *Table) Check(id ID) *fault.Error {
	switch {
	case id.Number == 0:
		return fault.New(fault.Handle, "the counter is the zero Counter; use one that NewCounter returned, here or on another rank")
	case id.Rank < 0 || int(id.Rank) >= t.node.Ranks() || id.Incarnation != t.core.Incarnation(int(id.Rank)):
		return fault.New(fault.Handle, "%v belongs to another job or an earlier run; exchange handles again", id)
	}
	return nil
}

// own returns a counter that must be this rank's.
func (t *Table) own(id ID) (*counter, *fault.Error) {
	if c := t.counters[id.Number]; c != nil && c.id == id {
		return c, nil
	}
	if err := t.Check(id); err != nil {
		return nil, err
	}
	if int(id.Rank) != t.rank {
		return nil, fault.New(fault.Invalid, "%v belongs to rank %d, and only that rank can wait for it, read it or free it; "+
			"rank %d can wait for an event that Reached returned there", id, id.Rank, t.rank)
	}
	return nil, errFreed(id)
}

func errFreed(id ID) *fault.Error {
	return fault.New(fault.Handle, "%v has been freed; free a counter only after its last signal and its last wait", id)
}

// fedBy returns one of this rank's counters, and the index of a rank that must be among its feeders.
func (t *Table) fedBy(number uint64, feeder int) (c *counter, index int, _ *fault.Error) {
	c = t.counters[number]
	if c == nil {
		return nil, 0, errFreed(t.idOf(t.rank, number))
	}
	index, found := slices.BinarySearch(c.Feeders, feeder)
	if !found {
		return nil, 0, fault.New(fault.Invalid, "rank %d is not a feeder of %v, which only %s may signal; "+
			"give NewCounter every rank that submits an operation with Signal, or calls Add", feeder, c, watchdog.NameRanks(c.Feeders))
	}
	return c, index, nil
}

// Count returns the count of one of this rank's counters, and why it has stopped if it has. It takes the lock.
func (t *Table) Count(id ID) (uint64, error) {
	t.node.Lock()
	defer t.node.FlushAndUnlock()
	c, err := t.own(id)
	switch {
	case err != nil:
		return 0, err.In("Count")
	case c.failure != nil:
		return c.Total.Load(), &event.Failure{Err: c.failure.Err.In(c.String()), Safe: c.failure.Safe}
	}
	return c.Total.Load(), nil
}

// Free ends one of this rank's counters, and fails its waits. It takes the lock.
func (t *Table) Free(id ID) error {
	t.node.Lock()
	defer t.node.FlushAndUnlock()
	c, err := t.own(id)
	if err != nil {
		return err.In("FreeCounter")
	}
	delete(t.counters, id.Number)
	for i, o := range c.orders {
		if o != nil {
			t.sendGone(c.Feeders[i], id.Number)
		}
	}
	t.stop(c, &event.Failure{Err: errFreed(id)})
	return nil
}

// stop fails a counter, unless it has failed before.
func (t *Table) stop(c *counter, failure *event.Failure) {
	if c.failure != nil {
		return
	}
	c.failure = failure
	for _, o := range c.orders {
		if o != nil {
			*o = order{}
		}
	}
	t.settle(c)
}

// sum adds two counts. A count stays at its highest value instead of wrapping around.
func sum(a, b uint64) uint64 { return a + min(b, math.MaxUint64-a) }
