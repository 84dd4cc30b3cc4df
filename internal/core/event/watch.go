package event

import "github.com/sluice/sluice/internal/base/cpu"

// A Watcher hears that an event has fired, under the table's lock.
type Watcher interface {
	Fired(failure *Failure)
}

// A Watch ties a Watcher to an unfired event. A slot's watches form a ring, in
// the order they were made.
type Watch struct {
	watcher    Watcher
	slot       *slot
	index      uint32
	prev, next *Watch
	failure    *Failure
}

// Watch arranges for w to hear when id, which has not fired, fires.
func (t *Table) Watch(id ID, w Watcher) *Watch { return t.watch(t.slot(id), id.Slot, w) }

// WatchFailures arranges for w to hear of the next event that fails, whichever it is.
func (t *Table) WatchFailures(w Watcher) *Watch { return t.watch(&t.anyFailure, 0, w) }

func (t *Table) watch(s *slot, index uint32, w Watcher) *Watch {
	watch := t.spare.Get()
	*watch = Watch{watcher: w, slot: s, index: index, prev: watch, next: watch}
	if first := s.watches; first == nil {
		s.watches = watch
	} else {
		watch.prev, watch.next = first.prev, first
		first.prev.next, first.prev = watch, watch
	}
	return watch
}

// Unwatch ends a watch whose event has not fired. It returns that event's slot, and
// whether the watch was its last.
func (t *Table) Unwatch(w *Watch) (slot uint32, last bool) {
	slot, last = w.index, w.next == w
	w.unlink()
	t.recycle(w)
	return slot, last
}

// Awaited returns the number of the unfired event that w watches for a watcher,
// or 0: a Watch whose event has fired is used again, for anyone.
func (w *Watch) Awaited(watcher Watcher) uint64 {
	if w.watcher != watcher || w.slot == nil {
		return 0
	}
	return w.slot.pending.Load()
}

// Slot returns that of the event which w watches.
func (w *Watch) Slot() uint32 { return w.index }

// Watched reports whether anything waits for id, which has not fired.
func (t *Table) Watched(id ID) bool { return t.slot(id).watches != nil }

func (w *Watch) unlink() {
	w.prev.next, w.next.prev = w.next, w.prev
	switch {
	case w.next == w:
		w.slot.watches = nil
	case w.slot.watches == w:
		w.slot.watches = w.next
	}
}

func (t *Table) recycle(w *Watch) {
	*w = Watch{}
	t.spare.Put(w)
}

func (t *Table) notify(s *slot, failure *Failure) {
	for s.watches != nil {
		w := s.watches
		w.unlink()
		w.slot, w.failure = nil, failure
		t.due.Push(w)
	}
	if t.draining {
		return
	}
	t.draining = true
	for t.due.Len() > 0 {
		if t.due.Len() > cpu.ManyOperations {
			cpu.PrefetchStages(t.due.At(cpu.PrefetchAhead).watcher, t.due.At(2*cpu.PrefetchAhead).watcher, t.due.At(3*cpu.PrefetchAhead))
		}
		w := t.due.Pop()
		watcher, result := w.watcher, w.failure
		t.recycle(w)
		watcher.Fired(result)
	}
	t.draining = false
}
