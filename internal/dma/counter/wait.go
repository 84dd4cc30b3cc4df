package counter

import (
	"cmp"
	"container/heap"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
)

// A wait is an operation that ends when a counter has reached a count.
type wait struct {
	ops.Op
	table   *Table
	counter *counter
	wanted  uint64
	// index is the wait's place in the counter's heap, once it has started.
	index int
	// uncounted is set if it has no place under -ll:inflight.
	uncounted bool
}

// Reached returns an event that fires once some events have, and one of this rank's counters has reached a count. It
// takes the lock.
func (t *Table) Reached(ctx context.Context, id ID, wanted uint64, after []event.ID, label string) event.ID {
	t.node.Lock()
	defer t.node.FlushAndUnlock()
	c, err := t.own(id)
	if err != nil {
		return t.core.Failed(err.In(ledger.CounterWait.WithLabel(label)))
	}
	if c.Total.Load() >= wanted && t.core.Succeeded(after...) {
		return event.ID{}
	}
	// One wait for each counter takes no place. It depends on other ranks, and they may be waiting for an operation that
	// it would keep from being admitted.
	uncounted := !c.hasUncountedWait
	var ticket ops.Ticket
	if uncounted {
		ticket, err = t.core.AdmitUncounted(ctx)
	} else {
		ticket, err = t.core.Admit(ctx, t.rank, t.rank, 0)
	}
	if err != nil {
		return t.core.Failed(err.In(ledger.CounterWait.WithLabel(cmp.Or(label, c.Label))))
	}
	c.hasUncountedWait = c.hasUncountedWait || uncounted
	w := t.spareWaits.Get()
	w.table, w.counter, w.wanted, w.uncounted = t, c, wanted, uncounted
	operation := t.core.Open(&w.Op, w, ledger.CounterWait, ticket)
	w.Entry.Label, w.Entry.Span, w.Entry.Detail = label, ops.SpanOf(ctx), &c.detail
	w.Entry.SetWanted(wanted)
	t.core.Launch(&w.Op, after)
	return operation
}

// Start implements ops.Body.
func (w *wait) Start() {
	c := w.counter
	w.SetActive(false)
	if len(c.waits) > 0 {
		w.table.show(c.waits[0], ledger.Ready)
	}
	w.table.show(w, ledger.Ready)
	heap.Push(&c.waits, w)
	w.table.settle(c)
}

// show sets a wait's state in the ledger. Only a counter's first wait is Started, so the watchdog finds each counter
// once.
func (t *Table) show(w *wait, state ledger.State) {
	peer := ledger.NoPeer
	if feeders := w.counter.Feeders; len(feeders) == 1 && feeders[0] != t.rank {
		peer = feeders[0]
	}
	w.Entry.Set(state, ledger.OnCounter, peer)
}

// settle ends the waits that the count satisfies, and then the others if the counter has failed. Ending a wait may
// start operations that call settle again.
func (t *Table) settle(c *counter) {
	for len(c.waits) > 0 {
		switch w := c.waits[0]; {
		case w.wanted <= c.Total.Load():
			heap.Pop(&c.waits)
			t.core.Finish(&w.Op, nil)
		case c.failure != nil:
			w.fail(c.failure.Err, c.failure.Safe)
		default:
			t.show(w, ledger.Started)
			return
		}
	}
}

func (w *wait) fail(err *fault.Error, safe event.ID) {
	heap.Remove(&w.counter.waits, w.index)
	name := fmt.Sprintf("%s, at %d of %d", w.Name(), w.counter.Total.Load(), w.wanted)
	w.table.core.FinishUnsafe(&w.Op, err.In(name), safe)
}

// Stop implements ops.Stopper.
func (w *wait) Stop(err *fault.Error) {
	t, c := w.table, w.counter
	w.fail(err, event.ID{})
	t.settle(c)
}

// Recycle implements ops.Body.
func (w *wait) Recycle() {
	if w.uncounted {
		w.counter.hasUncountedWait = false
	}
	w.counter = nil
	w.table.spareWaits.Put(w)
}

var errNeverReached = fault.New(fault.Closed, "every rank has called Close, and nothing is left that could signal the counter")

// failAllWaits fails the waits that have started. The counters still work, for any task that goes on as a result.
func (t *Table) failAllWaits() {
	for _, c := range t.allCounters() {
		for len(c.waits) > 0 {
			c.waits[0].Stop(errNeverReached)
		}
	}
}

// allCounters returns this rank's counters, oldest first.
func (t *Table) allCounters() []*counter {
	return slices.SortedFunc(maps.Values(t.counters), func(a, b *counter) int { return cmp.Compare(a.id.Number, b.id.Number) })
}

// A waitHeap has the wait for the lowest count first, and the oldest of equal ones. It implements heap.Interface.
type waitHeap []*wait

func (h *waitHeap) Len() int { return len(*h) }

func (h *waitHeap) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.wanted < b.wanted || a.wanted == b.wanted && a.Entry.Number < b.Entry.Number
}

func (h *waitHeap) Swap(i, j int) {
	waits := *h
	waits[i], waits[j] = waits[j], waits[i]
	waits[i].index, waits[j].index = i, j
}

func (h *waitHeap) Push(x any) {
	w := x.(*wait)
	w.index = len(*h)
	*h = append(*h, w)
}

func (h *waitHeap) Pop() any {
	last := len(*h) - 1
	w := (*h)[last]
	*h = (*h)[:last]
	return w
}
