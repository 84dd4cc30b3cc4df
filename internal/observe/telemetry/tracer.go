package telemetry

import (
	"context"
	"sync/atomic"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/core/ledger"
)

// queuedTrails is how many trails wait for a provider that is slow. More are dropped.
const queuedTrails = 2048

// A tracer is a rank's ledger.Tracer.
type tracer struct {
	trace.Tracer
	owner    *Telemetry
	provider trace.TracerProvider
	// ours is the provider, and signal describes it, unless it is the application's.
	ours   *sdktrace.TracerProvider
	signal signal
	ofRank trace.SpanStartOption
	// roots and children are nil if OTEL_TRACES_SAMPLER has chosen a sampler.
	roots, children *ration

	// run reads these until the Telemetry ends. It closes each channel from drains once
	// it has dealt with the trails that came before.
	trails  chan *ledger.Timeline
	drains  chan chan struct{}
	dropped atomic.Uint64
}

// startTracer returns nil if there are to be no traces.
func (t *Telemetry) startTracer() *tracer {
	r := &tracer{owner: t, provider: t.config.Tracer, ofRank: trace.WithAttributes(keyRank.Int(t.config.Rank))}
	if r.provider == nil {
		if r.signal = t.readSignal("TRACES", "traces", otlp); !r.signal.otlp {
			return nil
		}
		exporter, err := t.newSpanExporter(r.signal)
		if t.lost("traces", err); err != nil {
			return nil
		}
		// It blocks only run, so that spans are lost by whole trails, and are counted.
		r.ours = sdktrace.NewTracerProvider(sdktrace.WithResource(t.resource()), sdktrace.WithBatcher(exporter, sdktrace.WithBlocking()))
		r.provider = r.ours
	}
	chosen, err := choosesSampler()
	// An application's provider may know other samplers.
	if err != nil && r.ours != nil {
		if chosen = false; t.config.Rank == 0 {
			t.config.Log.Warn("keeping the default limits on traces: " + err.Error())
		}
	}
	if !chosen {
		r.roots, r.children = newRation(rootBurst, rootRate), newRation(childBurst, childRate)
	}
	r.Tracer, r.trails, r.drains = r.provider.Tracer(scope), make(chan *ledger.Timeline, queuedTrails), make(chan chan struct{})
	t.config.Ledger.Tracer = r
	go r.run()
	return r
}

// End implements ledger.Tracer.
func (t *tracer) End(trail *ledger.Timeline) {
	select {
	case t.trails <- trail:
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
		case trail := <-t.trails:
			t.makeSpans(trail)
		case drained := <-t.drains:
			for range len(t.trails) {
				t.makeSpans(<-t.trails)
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
	t.owner.lost("traces", forceFlush(t.owner.ctx, t.provider))
}

// close leaves an application's provider for it to shut down.
func (t *tracer) close() {
	if t.drain(); t.ours != nil {
		// The exporter ends with the Telemetry, and the provider's goroutine must end even then.
		t.owner.lost("traces", t.ours.Shutdown(context.Background()))
	}
	if dropped := t.dropped.Load(); dropped > 0 {
		t.owner.config.Log.Info("the collector fell behind, so some traces lack this rank's spans", "operations", dropped)
	}
}
