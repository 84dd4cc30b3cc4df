package ops

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
)

const (
	// overflowPlaces is the usual capacity of the overflow, which holds the operations beyond the limit.
	overflowPlaces = 1500
	// Every paceInterval, pace admits a batch of blocked submits and grows the capacity to fit them. The batch is
	// paceBatch, less one for each task that has made progress anyway, and is at least 1.
	paceInterval = 50 * time.Millisecond
	paceBatch    = 128
	// AwaitOverflow ignores tasks deeper than maxAwaitDepth. Otherwise it would turn a chain of tasks, each of which
	// spawns the next and returns, into a recursion that is too deep.
	maxAwaitDepth = overflowPlaces / 2
)

// The overflow holds the operations beyond the limit, at most one for each submitter.
//
// If every submitter were admitted at once, each task of a wide recursion would start a chain of its own. So the places
// within the capacity go to the most deeply nested submitters, and a submitter that is deeper than all those in the
// overflow always gets one. This order only saves memory. Progress does not depend on it, because the capacity keeps
// growing, for the submitters that have waited longest, until none is blocked.
type overflow struct {
	limit          int32
	used, capacity int32
	// byFamily holds each family's part of used.
	byFamily map[Family]int32
	// depths holds the depth of each submitter with an operation in the overflow, in ascending order.
	depths []int64
	// deepest and oldest both hold the eligible submitters: those that are blocked and have no unfinished operation.
	deepest fifo.Ranked[*Caller]
	oldest  fifo.List[*Caller]
	// returning holds the waits in AwaitOverflow.
	returning fifo.List[*wait]

	// timer runs while anything waits at the limit. advanced counts the tasks that made progress since its last tick.
	timer    *time.Timer
	advanced int
	onPace   func(tasks int)
}

// OnPace registers a function that is called every paceInterval with how many root tasks may start. Without it, a rank
// that has many tasks blocked at the limit would start none, though the blocked tasks may be waiting for them.
func (c *Core) OnPace(f func(tasks int)) { c.overflow.onPace = f }

func (o *overflow) updateEligible(s *Caller) {
	key := fifo.Key{Major: s.Depth}
	switch eligible := s.unfinished == 0 && !s.blocked.Empty(); {
	case eligible && !s.inOldest.Listed():
		o.oldest.Push(&s.inOldest, s)
		o.deepest.Push(key, &s.inDeepest, s)
	case !eligible && s.inOldest.Listed():
		o.oldest.Remove(&s.inOldest)
		o.deepest.Remove(key, &s.inDeepest)
	}
}

func (o *overflow) admitsAtOnce(s *Caller) bool {
	return o.used < o.capacity || s.Depth > o.depths[len(o.depths)-1]
}

// maxDepth returns the depth up to which a recursion is never refused, however many tasks it has.
func (o *overflow) maxDepth() int64 { return int64(max(o.limit/4, overflowPlaces)) }

// tooDeep reports whether a recursion has outgrown the rank: its operations beyond the limit would not fit even if
// every place within the limit became free.
func (o *overflow) tooDeep(s *Caller) bool {
	return s.Depth >= o.maxDepth() && o.byFamily[s.Family] >= o.limit+overflowPlaces
}

func (o *overflow) take(t *Ticket) {
	s := t.submitter
	t.kind, t.places = beyondLimit, min(t.places, overflowPlaces/8)
	o.used += t.places
	o.byFamily[s.Family] += t.places
	at, _ := slices.BinarySearch(o.depths, s.Depth+1)
	o.depths = slices.Insert(o.depths, at, s.Depth)
	s.overflowing.Store(true)
}

func (o *overflow) release(t *Ticket) {
	s := t.submitter
	o.used -= t.places
	o.byFamily[s.Family] -= t.places
	if o.byFamily[s.Family] == 0 {
		delete(o.byFamily, s.Family)
	}
	// Count each task only once, since one that submits in a loop does nothing to unblock the others.
	if !s.hasOverflowed {
		s.hasOverflowed = true
		o.advanced++
	}
	if o.used < overflowPlaces {
		o.capacity = overflowPlaces
	}
	at, _ := slices.BinarySearch(o.depths, s.Depth+1)
	o.depths = slices.Delete(o.depths, at-1, at)
	s.overflowing.Store(false)
}

// grantOverflow admits an eligible submitter's first blocked submit, and returns how many places that took.
func (c *Core) grantOverflow(s *Caller) int32 {
	w := s.blocked.First()
	c.overflow.take(&w.ticket)
	c.wakeSubmit(w, nil)
	return w.ticket.places
}

func (c *Core) startPacing() {
	if o := &c.overflow; o.timer == nil {
		o.advanced = 0
		o.timer = time.AfterFunc(paceInterval, c.pace)
	}
}

// pace admits a batch of the submits that have waited longest. It takes the lock.
func (c *Core) pace() {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	o := &c.overflow
	batch := max(paceBatch-o.advanced, 1)
	for i := 0; i < batch && !o.oldest.Empty(); i++ {
		o.capacity += c.grantOverflow(o.oldest.First())
	}
	o.onPace(batch)
	o.advanced = 0
	if len(c.submitQueues) > 0 || !o.returning.Empty() {
		o.timer.Reset(paceInterval)
	} else {
		o.timer = nil
	}
}

// AwaitOverflow is called when a task's function has returned. If the task still has an operation in the overflow, and
// that is over its usual capacity, it waits for the operation. Otherwise nothing would slow down a series of tasks that
// each leave one behind. It takes the lock if it may have to wait.
func (c *Core) AwaitOverflow(ctx context.Context, task *Caller) {
	if !task.overflowing.Load() || task.Depth > maxAwaitDepth {
		return
	}
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	if !task.overflowing.Load() || c.overflow.used <= overflowPlaces {
		return
	}
	w := c.newWait(ctx)
	defer c.spareWaits.Put(w)
	task.overflowWait = w
	c.overflow.returning.Push(&w.inQueue, w)
	c.tasksWaiting++
	c.startPacing()
	w.block(ctx, ledger.OnAdmission, event.ID{}, func() { c.unqueueOverflowWait(task) })
}

func (c *Core) unqueueOverflowWait(task *Caller) {
	c.overflow.returning.Remove(&task.overflowWait.inQueue)
	task.overflowWait = nil
	c.tasksWaiting--
}

func (c *Core) endOverflowWait(task *Caller) {
	if w := task.overflowWait; w != nil {
		c.unqueueOverflowWait(task)
		w.end()
	}
}
