// Package cpu offers two features of the processor that Go lacks: prefetching (prefetch.go), and counters that are
// written with a plain store (word.go).
package cpu

import "unsafe"

const (
	// ManyOperations is the number in flight beyond which their state outgrows a core's cache, and prefetching pays.
	ManyOperations = 768
	// PrefetchAhead is how many operations in advance their memory is prefetched.
	PrefetchAhead = 4
)

// A Prefetcher prefetches its own memory if own is set, and otherwise the memory that it points to.
type Prefetcher interface {
	Prefetch(own bool)
}

// PrefetchStages takes three upcoming elements of a queue, PrefetchAhead apart. A pointer can be followed cheaply only
// once its own memory has been fetched, so each element is fetched one level deeper as it comes nearer: third itself,
// then second.Prefetch(true), then next.Prefetch(false). It skips next and second unless they are Prefetchers.
func PrefetchStages[S, T any](next, second S, third *T) {
	if s, can := any(next).(Prefetcher); can {
		s.Prefetch(false)
	}
	if s, can := any(second).(Prefetcher); can {
		s.Prefetch(true)
	}
	Prefetch(third)
}

// PrefetchBytes prefetches n bytes from the start of *v. They may reach past its end.
func PrefetchBytes[T any](v *T, n uintptr) { prefetch(unsafe.Pointer(v), n) }

// Prefetch prefetches all of *v. It affects only speed, and v may be nil.
func Prefetch[T any](v *T) { PrefetchBytes(v, unsafe.Sizeof(*v)) }
