package telemetry

import (
	"context"
	"sync/atomic"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/core/ledger"
)

// queuedTimelines is how many timelines can wait for a slow provider. Further ones are dropped.
const queuedTimelines = 2048

// A tracer is a rank's ledger.Tracer.
type tracer struct {
	trace.Tracer
	owner    *Telemetry
	provider trace.TracerProvider
	// If this package made the provider, owned equals provider and signal has its settings. Otherwise owned is nil.
	owned      *sdktrace.TracerProvider
	signal     signal
	rankOption trace.SpanStartOption
	// roots limits how many operations with no parent span are traced, and children how many with one. Both are nil if
	// OTEL_TRACES_SAMPLER has chosen a sampler.
	roots, children *tokenBucket

	// The run goroutine reads both channels until the Telemetry closes. drains carries requests from drain: run closes
	// the channel in a request once it has handled the timelines that were queued before it.
	timelines chan *ledger.Timeline
	drains    chan chan struct{}
	dropped   atomic.Uint64
}

// startTracer returns nil if there are to be no traces.
func (t *Telemetry) startTracer() *tracer {
	r := &tracer{owner: t, provider: t.config.Tracer, rankOption: trace.WithAttributes(keyRank.Int(t.config.Rank))}
	if r.provider == nil {
		r.signal = t.readSignal("traces", otlp)
		if !r.signal.otlp {
			return nil
		}
		exporter, err := t.newSpanExporter(r.signal)
		if err != nil {
			t.warnExportFailed("traces", err)
			return nil
		}
		// If the SDK's queue is full, it blocks the run goroutine. End then drops whole timelines, and counts them.
		r.owned = sdktrace.NewTracerProvider(sdktrace.WithResource(t.resource()), sdktrace.WithBatcher(exporter, sdktrace.WithBlocking()))
		r.provider = r.owned
	}
	chosen, err := choosesSampler()
	// An application's provider may support other samplers.
	if err != nil && r.owned != nil {
		chosen = false
		if t.config.Rank == 0 {
			t.config.Log.Warn("keeping the default limits on traces: " + err.Error())
		}
	}
	if !chosen {
		r.roots, r.children = newTokenBucket(rootBurst, rootRate), newTokenBucket(childBurst, childRate)
	}
	r.Tracer = r.provider.Tracer(scope)
	r.timelines, r.drains = make(chan *ledger.Timeline, queuedTimelines), make(chan chan struct{})
	t.config.Ledger.Tracer = r
	go r.run()
	return r
}

// End implements ledger.Tracer.
func (t *tracer) End(timeline *ledger.Timeline) {
	select {
	case t.timelines <- timeline:
	default:
		t.dropped.Add(1)
	}
}

// TraceOf implements ledger.Tracer.
func (t *tracer) TraceOf(requester int, number uint64) trace.TraceID {
	return TraceOf(t.owner.config.Job, requester, number)
}

func (t *tracer) run() {
	for {
		select {
		case timeline := <-t.timelines:
			t.makeSpans(timeline)
		case drained := <-t.drains:
			for range len(t.timelines) {
				t.makeSpans(<-t.timelines)
			}
			close(drained)
		case <-t.owner.ctx.Done():
			return
		}
	}
}

// drain waits until run has handled the timelines that are queued now.
func (t *tracer) drain() {
	drained := make(chan struct{})
	select {
	case t.drains <- drained:
		<-drained
	case <-t.owner.ctx.Done():
	}
}

func (t *tracer) flush() {
	t.drain()
	t.owner.warnExportFailed("traces", forceFlush(t.owner.ctx, t.provider))
}

// close shuts down the provider if this package made it. The application shuts down its own.
func (t *tracer) close() {
	t.drain()
	if t.owned != nil {
		// Shutdown must stop the provider's goroutine even after Close has given up. The exporter cannot block it.
		t.owner.warnExportFailed("traces", t.owned.Shutdown(context.Background()))
	}
	if dropped := t.dropped.Load(); dropped > 0 {
		t.owner.config.Log.Info("the collector fell behind, so some traces lack this rank's spans", "operations", dropped)
	}
}

// A rank traces a burst of its operations, and after that a fixed number each second. Operations under a sampled span
// of the application get higher limits, because the user means to look at that trace.
const (
	rootBurst, rootRate   = 100, 10
	childBurst, childRate = 1000, 100
)

// A tokenBucket is a rate limiter in one atomic word, on the ledger's coarse clock. When it is empty, a refusal costs
// one load, whereas golang.org/x/time/rate would take a lock and read the real clock.
type tokenBucket struct {
	interval, depth time.Duration
	// fullAt is the time at which the bucket will be full again.
	fullAt atomic.Int64
}

func newTokenBucket(burst, perSecond int) *tokenBucket {
	interval := time.Second / time.Duration(perSecond)
	return &tokenBucket{interval: interval, depth: time.Duration(burst) * interval}
}

func (r *tokenBucket) take(now time.Duration) bool {
	for {
		fullAt := r.fullAt.Load()
		next := max(time.Duration(fullAt), now) + r.interval
		if next > now+r.depth {
			return false
		}
		if r.fullAt.CompareAndSwap(fullAt, int64(next)) {
			return true
		}
	}
}

func (r *tokenBucket) giveBack() { r.fullAt.Add(-int64(r.interval)) }

// Begin implements ledger.Tracer. The provider's sampler sees only the operations that the token buckets allow.
func (t *tracer) Begin(ctx context.Context, now time.Duration, kind ledger.Kind, task string) trace.Span {
	if t.roots == nil {
		return t.begin(ctx, kind, task)
	}
	from := t.roots
	if parent := trace.SpanContextFromContext(ctx); parent.IsSampled() {
		from = t.children
	} else if parent.IsValid() {
		return nil
	}
	allowed := from.take(now)
	if !allowed {
		return nil
	}
	span := t.begin(ctx, kind, task)
	if span == nil {
		from.giveBack()
	}
	return span
}

func (t *tracer) begin(ctx context.Context, kind ledger.Kind, task string) trace.Span {
	_, span := t.Start(ctx, spanName(kind.String(), task), t.rankOption)
	if !span.IsRecording() {
		return nil
	}
	return span
}
