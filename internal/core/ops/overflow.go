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
	// overflowPlaces is the overflow's usual capacity.
	overflowPlaces = 1500
	// Every paceInterval the capacity grows by paceBatch places, less one for each task that has
	// got further by itself meanwhile, and by one at least.
	paceInterval = 50 * time.Millisecond
	paceBatch    = 128
	// deepestHeld keeps AwaitOverflow from turning a chain of tasks, each of which spawns the
	// next and returns, into a recursion that is too deep.
	deepestHeld = overflowPlaces / 2
)

// The overflow holds the operations beyond the limit, at most one for each submitter.
//
// Were every submitter given its one at once, each task of a wide recursion would start
// a chain of its own. So they are paced, which only saves memory: the places within the
// capacity go to the most deeply nested, as does one to whoever is deeper than all that
// have one. Progress does not rest on that order, since the capacity keeps growing, for
// the submitters that have waited longest, until none is left.
type overflow struct {
	limit          int32
	used, capacity int32
	// byFamily divides used.
	byFamily map[Family]int32
	// depths holds those of the submitters with an operation here, ascending.
	depths []int64
	// deepest and oldest both hold the submitters that wait, with nothing unfinished.
	deepest fifo.Ranked[*Caller]
	oldest  fifo.List[*Caller]
	// held holds the tasks in AwaitOverflow.
	held fifo.List[*wait]

	// timer runs while any submit waits. advanced counts the tasks that got further since it last fired.
	timer    *time.Timer
	advanced int
	// onPace lets as many more tasks start as the capacity has grown by.
	onPace func(tasks int)
}

// OnPace registers the function that starts tasks which were held back because many
// wait at the limit. One of them may be what those wait for.
func (c *Core) OnPace(f func(tasks int)) { c.overflow.onPace = f }

// review lists a submitter exactly while it is owed a place.
func (o *overflow) review(s *Caller) {
	key := fifo.Key{Major: s.Depth}
	switch owed := s.unfinished == 0 && !s.applicants.Empty(); {
	case owed && !s.inOldest.Listed():
		o.oldest.Push(&s.inOldest, s)
		o.deepest.Push(key, &s.inDeepest, s)
	case !owed && s.inOldest.Listed():
		o.oldest.Remove(&s.inOldest)
		o.deepest.Remove(key, &s.inDeepest)
	}
}

func (o *overflow) admitsAtOnce(s *Caller) bool {
	return o.used < o.capacity || s.Depth > o.depths[len(o.depths)-1]
}

// maxDepth is how deeply tasks may nest, however many there are.
func (o *overflow) maxDepth() int64 { return int64(max(o.limit/4, overflowPlaces)) }

// tooDeep reports whether a recursion has outgrown what the rank may hold: what it has beyond
// the limit would not fit even if all the room within it came free.
func (o *overflow) tooDeep(s *Caller) bool {
	return s.Depth >= o.maxDepth() && o.byFamily[s.Family] >= o.limit+overflowPlaces
}

func (o *overflow) take(t *Ticket) {
	t.fund, t.places = beyondLimit, min(t.places, overflowPlaces/8)
	o.used += t.places
	o.byFamily[t.holder.Family] += t.places
	at, _ := slices.BinarySearch(o.depths, t.holder.Depth+1)
	o.depths = slices.Insert(o.depths, at, t.holder.Depth)
	t.holder.overflowing.Store(true)
}

func (o *overflow) release(t *Ticket) {
	o.used -= t.places
	o.byFamily[t.holder.Family] -= t.places
	if o.byFamily[t.holder.Family] == 0 {
		delete(o.byFamily, t.holder.Family)
	}
	// A task that goes round a loop does not help the others.
	if !t.holder.hasOverflowed {
		t.holder.hasOverflowed = true
		o.advanced++
	}
	if o.used < overflowPlaces {
		o.capacity = overflowPlaces
	}
	at, _ := slices.BinarySearch(o.depths, t.holder.Depth+1)
	o.depths = slices.Delete(o.depths, at-1, at)
	t.holder.overflowing.Store(false)
}

// grantOverflow answers the first applicant of a submitter that is owed a place, and
// returns how many places that took.
func (c *Core) grantOverflow(s *Caller) int32 {
	w := s.applicants.First()
	c.overflow.take(&w.ticket)
	c.answer(w, nil)
	return w.ticket.places
}

func (c *Core) serveOverflow() {
	for o := &c.overflow; !o.deepest.Empty() && o.admitsAtOnce(o.deepest.First()); {
		c.grantOverflow(o.deepest.First())
	}
}

func (c *Core) startPacing() {
	if o := &c.overflow; o.timer == nil {
		o.timer, o.advanced = time.AfterFunc(paceInterval, c.pace), 0
	}
}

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
	if c.waitsAtLimit() {
		o.timer.Reset(paceInterval)
	} else {
		o.timer = nil
	}
}

func (c *Core) waitsAtLimit() bool { return len(c.applicants) > 0 || !c.overflow.held.Empty() }

// AwaitOverflow is called when a task's function has returned. If the task leaves an
// operation in an overflow that is full, it waits for that. Otherwise a stream of tasks
// that each leave one would meet no back-pressure. It takes the lock if it has to wait.
func (c *Core) AwaitOverflow(ctx context.Context, task *Caller) {
	if !task.overflowing.Load() || task.Depth > deepestHeld {
		return
	}
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	if !task.overflowing.Load() || c.overflow.used <= overflowPlaces {
		return
	}
	w := c.newWait(ctx)
	defer c.spareWaits.Put(w)
	task.heldReturn = w
	c.overflow.held.Push(&w.inQueue, w)
	c.tasksWaiting++
	c.startPacing()
	w.block(ctx, ledger.OnAdmission, event.ID{}, func() { c.unlistHeldReturn(task) })
}

func (c *Core) unlistHeldReturn(task *Caller) {
	c.overflow.held.Remove(&task.heldReturn.inQueue)
	task.heldReturn = nil
	c.tasksWaiting--
}

func (c *Core) endHeldReturn(task *Caller) {
	if w := task.heldReturn; w != nil {
		c.unlistHeldReturn(task)
		w.end()
	}
}
