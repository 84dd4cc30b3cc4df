// Package cpu has what the data path needs of the processor and Go does not offer: prefetching,
// and counters that are written with a plain store.
package cpu

import "unsafe"

const (
	// ManyOperations is how many operations overflow a core's own cache.
	ManyOperations = 768
	// PrefetchAhead is how many operations early their memory is asked for.
	PrefetchAhead = 4
)

// A Prefetcher can ask for the memory that it will use: its own, or later what that points to.
type Prefetcher interface {
	Prefetch(own bool)
}

// PrefetchStages asks for the memory of three things that will be used one after the other, Ahead
// apart. Those that are no Subject are left out.
func PrefetchStages[S, T any](next, second S, third *T) {
	if s, can := any(next).(Prefetcher); can {
		s.Prefetch(false)
	}
	if s, can := any(second).(Prefetcher); can {
		s.Prefetch(true)
	}
	Prefetch(third)
}

// PrefetchBytes asks for n bytes from the start of *v, which may reach past its end.
func PrefetchBytes[T any](v *T, n uintptr) { bytes(unsafe.Pointer(v), n) }

// Prefetch asks for all of *v. It has no effect but on speed, and v may be nil.
func Prefetch[T any](v *T) { PrefetchBytes(v, unsafe.Sizeof(*v)) }
