package telemetry

import (
	"context"
	"sync/atomic"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/core/ledger"
)

// queuedTimelines is how many trails wait for a provider that is slow. More are dropped.
const queuedTimelines = 2048

// A tracer is a rank's ledger.Tracer.
type tracer struct {
	trace.Tracer
	owner    *Telemetry
	provider trace.TracerProvider
	// ours is the provider, and signal describes it, unless it is the application's.
	owned      *sdktrace.TracerProvider
	signal     signal
	rankOption trace.SpanStartOption
	// roots and children are nil if OTEL_TRACES_SAMPLER has chosen a sampler.
	roots, children *tokenBucket

	// run reads these until the Telemetry ends. It closes each channel from drains once
	// it has dealt with the trails that came before.
	timelines chan *ledger.Timeline
	drains    chan chan struct{}
	dropped   atomic.Uint64
}

// startTracer returns nil if there are to be no traces.
func (t *Telemetry) startTracer() *tracer {
	r := &tracer{owner: t, provider: t.config.Tracer, rankOption: trace.WithAttributes(keyRank.Int(t.config.Rank))}
	if r.provider == nil {
		if r.signal = t.readSignal("TRACES", "traces", otlp); !r.signal.otlp {
			return nil
		}
		exporter, err := t.newSpanExporter(r.signal)
		if t.warnExportFailed("traces", err); err != nil {
			return nil
		}
		// It blocks only run, so that spans are lost by whole trails, and are counted.
		r.owned = sdktrace.NewTracerProvider(sdktrace.WithResource(t.resource()), sdktrace.WithBatcher(exporter, sdktrace.WithBlocking()))
		r.provider = r.owned
	}
	chosen, err := choosesSampler()
	// An application's provider may know other samplers.
	if err != nil && r.owned != nil {
		if chosen = false; t.config.Rank == 0 {
			t.config.Log.Warn("keeping the default limits on traces: " + err.Error())
		}
	}
	if !chosen {
		r.roots, r.children = newTokenBucket(rootBurst, rootRate), newTokenBucket(childBurst, childRate)
	}
	r.Tracer, r.timelines, r.drains = r.provider.Tracer(scope), make(chan *ledger.Timeline, queuedTimelines), make(chan chan struct{})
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

// close leaves an application's provider for it to shut down.
func (t *tracer) close() {
	if t.drain(); t.owned != nil {
		// The exporter ends with the Telemetry, and the provider's goroutine must end even then.
		t.owner.warnExportFailed("traces", t.owned.Shutdown(context.Background()))
	}
	if dropped := t.dropped.Load(); dropped > 0 {
		t.owner.config.Log.Info("the collector fell behind, so some traces lack this rank's spans", "operations", dropped)
	}
}

// A rank traces so many of its operations at once, and then so many a second. Those
// under a sampled span of the application's get more, since somebody means to look.
const (
	rootBurst, rootRate   = 100, 10
	childBurst, childRate = 1000, 100
)

// A ration is a token bucket in one word, on the ledger's coarse clock. Once it is empty,
// a refusal costs one load; golang.org/x/time/rate would take a lock and the real time.
type tokenBucket struct {
	interval, depth time.Duration
	// fullAt is when every token will be back.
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

// Begin implements ledger.Tracer. The provider's sampler sees only what the rations allow.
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
	if !from.take(now) {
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
