package telemetry

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/watchdog"
)

// A Record is an operation as one rank saw it, to be made a span after the fact.
type Record struct {
	// Operation.Rank is the rank that saw it.
	watchdog.Operation
	Began, Ended time.Time
	// Trace and Parent name the span that it belongs under, as the ledger's Span does.
	// With no Trace it gets one of its own, the same on every rank that saw it.
	Trace  trace.TraceID
	Parent trace.SpanID
	// Path is the name of a copy's.
	Path string
	// Failure is the text of its error, if it failed.
	Failure string
	// Verdict is set if it was stuck. Ended is then when that was found.
	Verdict *watchdog.Report
}

// TraceOf returns the trace of an operation that had none. Ranks agree on it without
// a word between them.
func TraceOf(job string, requester int, number uint64) trace.TraceID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d:%d", job, requester, number))
	return trace.TraceID(sum[:len(trace.TraceID{})])
}

// parent counts as sampled, whatever it was. Without a span it still fixes the trace.
func (r *Record) parent(job string) trace.SpanContext {
	return trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: cmp.Or(r.Trace, TraceOf(job, r.Requester, r.Number)), SpanID: r.Parent, TraceFlags: trace.FlagsSampled, Remote: true,
	})
}

// replay reports whether the tracer's sampler has kept the span.
func (r *Record) replay(tracer trace.Tracer, parent trace.SpanContext) bool {
	name, failure := r.Kind, r.Failure
	if r.Task != nil {
		name = spanName(name, r.Task.Name)
	}
	attributes := append(operationAttributes(&r.Operation, r.Path), keyRank.Int(r.Rank))
	if r.Verdict != nil {
		name, failure = "stuck "+name, (&watchdog.Error{Report: r.Verdict}).Error()
		attributes = slices.Concat(attributes, stuckAttributes(&r.Operation, r.Verdict))
	}
	_, span := tracer.Start(trace.ContextWithSpanContext(context.Background(), parent), name,
		trace.WithTimestamp(r.Began), trace.WithAttributes(attributes...))
	if failure != "" {
		span.SetStatus(codes.Error, failure)
	}
	span.End(trace.WithTimestamp(r.Ended))
	return span.SpanContext().IsSampled()
}
