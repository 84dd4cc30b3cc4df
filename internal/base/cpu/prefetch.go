// Package cpu has what the data path needs of the processor and Go does not offer: prefetching,
// and counters that are written with a plain store.
package cpu

import "unsafe"

const (
	// Crowd is how many operations overflow a core's own cache.
	Crowd = 768
	// Ahead is how many operations early their memory is asked for.
	Ahead = 4
)

// A Subject can ask for the memory that it will use: its own, or later what that points to.
type Subject interface {
	Prefetch(own bool)
}

// Stages asks for the memory of three things that will be used one after the other, Ahead
// apart. Those that are no Subject are left out.
func Stages[S, T any](next, second S, third *T) {
	if s, can := any(next).(Subject); can {
		s.Prefetch(false)
	}
	if s, can := any(second).(Subject); can {
		s.Prefetch(true)
	}
	Value(third)
}

// From asks for n bytes from the start of *v, which may reach past its end.
func From[T any](v *T, n uintptr) { bytes(unsafe.Pointer(v), n) }

// Value asks for all of *v. It has no effect but on speed, and v may be nil.
func Value[T any](v *T) { From(v, unsafe.Sizeof(*v)) }
