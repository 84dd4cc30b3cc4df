// Package fifo has a queue and a free list (fifo.go), and an intrusive list and a priority queue (list.go). They
// allocate only while they grow. None is safe for concurrent use, and their users must bound their length.
package fifo

import "github.com/sluice/sluice/internal/base/cpu"

// A Queue is first in, first out. The zero value is empty.
type Queue[T any] struct {
	ring        []T // Its length is zero or a power of two.
	head, count int
}

// Len returns the number of values in the queue.
func (q *Queue[T]) Len() int { return q.count }

// At returns the i-th value from the front.
func (q *Queue[T]) At(i int) T { return q.ring[(q.head+i)&(len(q.ring)-1)] }

// Push adds v at the back.
func (q *Queue[T]) Push(v T) {
	if q.count == len(q.ring) {
		ring := make([]T, max(4, 2*q.count))
		n := copy(ring, q.ring[q.head:])
		copy(ring[n:], q.ring[:q.head])
		q.ring, q.head = ring, 0
	}
	q.ring[(q.head+q.count)&(len(q.ring)-1)] = v
	q.count++
}

// Pop removes and returns the front value, which must exist.
func (q *Queue[T]) Pop() T {
	if q.count == 0 {
		panic("fifo: pop from an empty queue")
	}
	var zero T
	v := q.ring[q.head]
	q.ring[q.head] = zero
	q.head = (q.head + 1) & (len(q.ring) - 1)
	q.count--
	return v
}

// DeleteFunc removes the values for which remove returns true, and keeps the rest in order. remove must not use q.
func (q *Queue[T]) DeleteFunc(remove func(T) bool) {
	for range q.count {
		if v := q.Pop(); !remove(v) {
			q.Push(v)
		}
	}
}

// A FreeList recycles objects. Unlike a sync.Pool, it keeps them across garbage collections, and never passes an
// object's channels from one synctest bubble to another.
type FreeList[T any] struct{ free []*T }

// Empty reports whether Get would make a new object.
func (l *FreeList[T]) Empty() bool { return len(l.free) == 0 }

// Get returns an object as it was put back, or a new zero one.
func (l *FreeList[T]) Get() *T {
	n := len(l.free)
	if n == 0 {
		return new(T)
	}
	if n > cpu.ManyOperations {
		cpu.Prefetch(l.free[n-1-cpu.PrefetchAhead])
	}
	v := l.free[n-1]
	l.free = l.free[:n-1]
	return v
}

// Put takes back an object that nothing else refers to.
func (l *FreeList[T]) Put(v *T) { l.free = append(l.free, v) }
