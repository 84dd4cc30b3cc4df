// Package oteltest gives tests two collectors to export to, both on loopback: a small one in the test's own process
// (collector.go), and a real Jaeger (jaeger.go).
package oteltest

import (
	"os"
	"slices"
	"strings"
	"time"
)

// A Span is a span as a collector received it. Its IDs are in hexadecimal.
type Span struct {
	Trace, ID, Parent string
	Name              string
	Began             time.Time
	Length            time.Duration
	// Failure is the description of an error status.
	Failure string
	// Tags holds the attributes of the span and of its resource, as text. The span's take precedence.
	Tags map[string]string
}

// Spans is a set of spans.
type Spans []Span

// Where returns the spans for which keep is true.
func (s Spans) Where(keep func(Span) bool) Spans {
	return slices.DeleteFunc(slices.Clone(s), func(span Span) bool { return !keep(span) })
}

// Named returns the spans that have the given name.
func (s Spans) Named(name string) Spans {
	return s.Where(func(span Span) bool { return span.Name == name })
}

// Values returns the distinct values of a tag, sorted.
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

// Names returns the spans' names, in order.
func (s Spans) Names() (names []string) {
	for _, span := range s {
		names = append(names, span.Name)
	}
	return names
}

// ClearEnvironment unsets the OTEL_* variables, so that no test exports to the user's collector. Call it from TestMain.
func ClearEnvironment() {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name) // Only a bad name fails.
		}
	}
}
