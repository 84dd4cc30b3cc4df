package telemetry

import (
	"context"
	"slices"
	"time"

	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/watchdog"
)

// maxStuckSpans is the most operations that a rank exports for one verdict.
const maxStuckSpans = 100

// stuckRecords first returns this rank's operations that a report names, so that every trace ID in the report can be
// looked up. It then adds the oldest of the other stuck operations.
func stuckRecords(table *ledger.Ledger, rank int, report *watchdog.Report, ending bool) (records []Record) {
	named := map[snapshot.Ref]watchdog.Operation{}
	for _, op := range slices.Concat(report.Stuck, report.Cycle) {
		if op.Rank == rank && len(named) < maxStuckSpans {
			named[snapshot.RefOf(op)] = op
		}
	}
	isNamed := func(op *watchdog.Operation) bool {
		_, is := named[snapshot.RefOf(*op)]
		return is
	}
	now := time.Now()
	add := func(p ledger.Pending) {
		age := time.Duration(p.AgeSeconds * float64(time.Second))
		records = append(records, Record{Operation: p.Operation, Began: now.Add(-age), Ended: now, Trace: p.Span.Trace, Parent: p.Span.ID, Verdict: report})
	}
	others := table.Oldest(maxStuckSpans-len(named), func(op *watchdog.Operation) bool { return !isNamed(op) && (ending || isHeldUp(op, report)) })
	for _, p := range table.Oldest(len(named), isNamed) {
		add(p)
		delete(named, snapshot.RefOf(p.Operation))
	}
	// The operations that are still in named have ended since the inquiry.
	for _, op := range named {
		id, _ := trace.TraceIDFromHex(op.TraceID) // It is zero if the operation has no trace.
		add(ledger.Pending{Operation: op, Span: ledger.Span{Trace: id}})
	}
	for _, p := range others {
		add(p)
	}
	return records
}

// isHeldUp reports whether a verdict's cause blocks an operation, in a job that continues after the verdict.
func isHeldUp(op *watchdog.Operation, report *watchdog.Report) bool {
	switch report.Cause {
	case watchdog.OBCount:
		return op.Wait == watchdog.WaitBuffer
	case watchdog.CollectiveMismatch:
		return op.Group == report.Group
	case watchdog.Deadlock:
		return false // The report names the cycle.
	case watchdog.LinkStalled, watchdog.LinkFailed:
		return !slices.ContainsFunc(report.Culprits, func(rank int) bool { return rank != op.Rank && !snapshot.Needs(*op, rank) })
	case watchdog.GPUError:
		return op.Copy != nil && slices.ContainsFunc([]watchdog.Place{op.Copy.Src, op.Copy.Dst}, func(p watchdog.Place) bool {
			return p.GPU >= 0 && slices.Contains(report.Culprits, p.Rank)
		})
	default:
		return slices.Contains(report.Culprits, op.Rank) || snapshot.Needs(*op, report.Culprits...)
	}
}

func (t *tracer) exportStuck(records []Record) {
	switch owner := t.owner; {
	case len(records) == 0:
	case t.owned == nil:
		for i := range records {
			t.forceSpan(&records[i])
		}
		owner.warnExportFailed("stuck operations", forceFlush(owner.ctx, t.provider))
	default:
		// Use a new exporter, so that these spans do not wait behind a backlog of others.
		exporter, err := owner.newSpanExporter(t.signal)
		if err == nil {
			defer exporter.Shutdown(context.Background()) //nolint:errcheck // It has no unsent spans.
			err = send(owner.ctx, exporter, owner.config.Job, func(int) *resource.Resource { return owner.resource() }, records)
		}
		owner.warnExportFailed("stuck operations", err)
	}
}

// forceSpan gets a span past an application's sampler, provided that the sampler follows a sampled parent. If the
// sampler rejects the span as a root, forceSpan tries again with a made-up parent.
func (t *tracer) forceSpan(r *Record) {
	parent := r.parent(t.owner.config.Job)
	sampled := r.makeSpan(t, parent)
	if !sampled && !parent.HasSpanID() {
		id := parent.TraceID()
		r.makeSpan(t, parent.WithSpanID(trace.SpanID(id[:len(trace.SpanID{})])))
	}
}
