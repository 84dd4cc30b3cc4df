// Package oteltest gives tests collectors to export to, all on loopback: a real Jaeger,
// and a small one in the test's own process.
package oteltest

import (
	"slices"
	"time"
)

// A Span is what a collector has of one. Ids are in hexadecimal.
type Span struct {
	Trace, ID, Parent string
	Name              string
	Began             time.Time
	Length            time.Duration
	// Failure is the description of an error status.
	Failure string
	// Tags holds its attributes over those of its resource, as text.
	Tags map[string]string
}

// Spans is a set of spans.
type Spans []Span

// Where returns those for which keep is true.
func (s Spans) Where(keep func(Span) bool) Spans {
	return slices.DeleteFunc(slices.Clone(s), func(span Span) bool { return !keep(span) })
}

// Named returns those with a name.
func (s Spans) Named(name string) Spans {
	return s.Where(func(span Span) bool { return span.Name == name })
}

// Values returns the values that a tag has, in order and each once.
func (s Spans) Values(tag string) (values []string) {
	for _, span := range s {
		if value, has := span.Tags[tag]; has {
			values = append(values, value)
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// Under returns the children of a span, in the order in which they began.
func (s Spans) Under(parent Span) Spans {
	children := s.Where(func(span Span) bool { return span.Trace == parent.Trace && span.Parent == parent.ID })
	slices.SortStableFunc(children, func(a, b Span) int { return a.Began.Compare(b.Began) })
	return children
}

// Names returns theirs, in the same order.
func (s Spans) Names() (names []string) {
	for _, span := range s {
		names = append(names, span.Name)
	}
	return names
}
