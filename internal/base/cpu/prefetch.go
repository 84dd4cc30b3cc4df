// Package cpu offers two features of the processor that Go lacks: prefetching (prefetch.go), and counters that are
// written with a plain store (word.go).
package cpu

import "unsafe"

const (
	// ManyOperations is the number of operations whose state no longer fits a core's own cache.
	ManyOperations = 768
	// PrefetchAhead is how many operations in advance their memory is prefetched.
	PrefetchAhead = 4
)

// A Prefetcher prefetches its own memory if own is set, and otherwise the memory that it points to.
type Prefetcher interface {
	Prefetch(own bool)
}

// PrefetchStages is one step of a three-stage pipeline over elements that are PrefetchAhead apart in a queue. It
// prefetches third, the memory of second, and what next points to. It skips those two unless they are Prefetchers.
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
