package telemetry

import (
	"context"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/core/ledger"
)

// A rank traces so many of its operations at once, and then so many a second. Those
// under a sampled span of the application's get more, since somebody means to look.
const (
	rootBurst, rootRate   = 100, 10
	childBurst, childRate = 1000, 100
)

// A ration is a token bucket in one word, on the ledger's coarse clock. Once it is empty,
// a refusal costs one load; golang.org/x/time/rate would take a lock and the real time.
type ration struct {
	interval, depth time.Duration
	// fullAt is when every token will be back.
	fullAt atomic.Int64
}

func newRation(burst, perSecond int) *ration {
	interval := time.Second / time.Duration(perSecond)
	return &ration{interval: interval, depth: time.Duration(burst) * interval}
}

func (r *ration) take(now time.Duration) bool {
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

func (r *ration) giveBack() { r.fullAt.Add(-int64(r.interval)) }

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
	_, span := t.Start(ctx, spanName(kind.String(), task), t.ofRank)
	if !span.IsRecording() {
		return nil
	}
	return span
}
