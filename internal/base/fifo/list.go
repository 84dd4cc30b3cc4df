package fifo

import (
	"cmp"
	"slices"
)

// A Link is a value's place in one List. It is a field of the listed object, so adding allocates nothing and removing
// takes constant time.
type Link[T any] struct {
	value      T
	prev, next *Link[T]
	listed     bool
}

// Listed reports whether the link is in a list.
func (k *Link[T]) Listed() bool { return k.listed }

// A List is a queue from which any member can be removed. The zero value is empty.
type List[T any] struct{ head, tail *Link[T] }

// Empty reports whether the list has no member.
func (l *List[T]) Empty() bool { return l.head == nil }

// First returns the oldest value, which must exist.
func (l *List[T]) First() T { return l.head.value }

// Push adds v at the back, through a link that is in no list.
func (l *List[T]) Push(k *Link[T], v T) {
	if k.listed {
		panic("fifo: a link was listed twice")
	}
	*k = Link[T]{value: v, prev: l.tail, listed: true}
	if l.tail == nil {
		l.head = k
	} else {
		l.tail.next = k
	}
	l.tail = k
}

// Remove takes a member out.
func (l *List[T]) Remove(k *Link[T]) {
	if !k.listed {
		panic("fifo: removed a link that is in no list")
	}
	if k.prev == nil {
		l.head = k.next
	} else {
		k.prev.next = k.next
	}
	if k.next == nil {
		l.tail = k.prev
	} else {
		k.next.prev = k.prev
	}
	*k = Link[T]{}
}

// All yields the values, oldest first. A loop that changes the list must then break.
func (l *List[T]) All(yield func(T) bool) {
	for k := l.head; k != nil && yield(k.value); {
		k = k.next
	}
}

// Values returns a copy of the values, oldest first.
func (l *List[T]) Values() []T { return slices.Collect(l.All) }

// A Key is a priority. Keys are compared by Major, and then by Minor.
type Key struct{ Major, Minor int64 }

// Ranked is a priority queue. It returns the highest key first, and the oldest value among equal keys. It is fast if
// there are few different keys, or if only the highest ones change.
type Ranked[T any] struct {
	// tiers is in ascending order, and has no empty one.
	tiers []tier[T]
}

type tier[T any] struct {
	key  Key
	list List[T]
}

func (r *Ranked[T]) find(key Key) (int, bool) {
	if top := len(r.tiers) - 1; top >= 0 && r.tiers[top].key == key {
		return top, true
	}
	return slices.BinarySearchFunc(r.tiers, key, func(t tier[T], key Key) int {
		return cmp.Or(cmp.Compare(t.key.Major, key.Major), cmp.Compare(t.key.Minor, key.Minor))
	})
}

// Empty reports whether the queue has no member.
func (r *Ranked[T]) Empty() bool { return len(r.tiers) == 0 }

// First returns the value that comes next, which must exist.
func (r *Ranked[T]) First() T { return r.tiers[len(r.tiers)-1].list.First() }

// Push adds v, through a link that is in no list.
func (r *Ranked[T]) Push(key Key, k *Link[T], v T) {
	at, found := r.find(key)
	if !found {
		r.tiers = slices.Insert(r.tiers, at, tier[T]{key: key})
	}
	r.tiers[at].list.Push(k, v)
}

// Remove takes out a member that was pushed with the key.
func (r *Ranked[T]) Remove(key Key, k *Link[T]) {
	at, _ := r.find(key)
	r.tiers[at].list.Remove(k)
	if r.tiers[at].list.Empty() {
		r.tiers = slices.Delete(r.tiers, at, at+1)
	}
}
