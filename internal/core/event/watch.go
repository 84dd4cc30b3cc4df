package event

import "github.com/sluice/sluice/internal/base/cpu"

// A Watcher is called when an event fires, under the rank's lock.
type Watcher interface {
	Fired(failure *Failure)
}

// A Watch ties a Watcher to an unfired event. A slot's watches form a ring, in the order in which they were made.
type Watch struct {
	watcher    Watcher
	slot       *slot
	index      uint32
	prev, next *Watch
	failure    *Failure
}

// Watch arranges for w to be called when id fires. The event must not have fired yet.
func (t *Table) Watch(id ID, w Watcher) *Watch {
	s := t.slot(id)
	watch := t.spare.Get()
	*watch = Watch{watcher: w, slot: s, index: id.Slot, prev: watch, next: watch}
	if first := s.watches; first == nil {
		s.watches = watch
	} else {
		watch.prev, watch.next = first.prev, first
		first.prev.next, first.prev = watch, watch
	}
	return watch
}

// Unwatch ends a watch whose event has not fired. It returns the event's slot, and whether no watch is left on it.
func (t *Table) Unwatch(w *Watch) (slot uint32, last bool) {
	slot, last = w.index, w.next == w
	w.unlink()
	t.recycle(w)
	return slot, last
}

// Pending reports whether w still watches an unfired event for watcher. Once its event fires, a Watch is reused.
func (w *Watch) Pending(watcher Watcher) bool { return w.watcher == watcher && w.slot != nil }

// Slot returns the slot of the event that w watches.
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
	if t.notifying {
		return
	}
	t.notifying = true
	for t.due.Len() > 0 {
		if t.due.Len() > cpu.ManyOperations {
			cpu.PrefetchStages(t.due.At(cpu.PrefetchAhead).watcher, t.due.At(2*cpu.PrefetchAhead).watcher, t.due.At(3*cpu.PrefetchAhead))
		}
		w := t.due.Pop()
		watcher, result := w.watcher, w.failure
		t.recycle(w)
		watcher.Fired(result)
	}
	t.notifying = false
}
