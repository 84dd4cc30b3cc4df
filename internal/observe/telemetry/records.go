package telemetry

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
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
func (r *Record) makeSpan(tracer trace.Tracer, parent trace.SpanContext) bool {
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

const (
	tracesPath = "/v1/traces"
	// batchSpans keeps a request far below the 4 MiB that collectors take.
	batchSpans = 512
	// exampleURL is where a Jaeger on the same machine listens.
	exampleURL = "http://localhost:4318"
	// jaegerUIPort answers any request with a page and 200, which exporters take for success.
	jaegerUIPort = "16686"
)

// retry gives up within a second, where the SDK would take a minute.
var retry = otlptracehttp.RetryConfig{Enabled: true, InitialInterval: 100 * time.Millisecond, MaxInterval: 400 * time.Millisecond, MaxElapsedTime: time.Second}

// CheckURL says what is wrong with the address of a collector, if anything.
func CheckURL(address string) error {
	switch u, err := url.Parse(address); {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return fmt.Errorf("%q is not the URL of a collector; use one such as %s", address, exampleURL)
	case u.Port() == jaegerUIPort:
		return fmt.Errorf("%q is Jaeger's page, which drops what it is sent; use port 4318, as in %s", address, exampleURL)
	}
	return nil
}

// Export sends the records of a job to a collector, by OTLP over HTTP. The address
// may end in /v1/traces or leave that out. The OTEL_* variables for the service's name,
// headers and certificates apply. Every call gives its spans new ids.
func Export(ctx context.Context, address, job string, records []Record) error {
	if err := CheckURL(address); err != nil {
		return err
	}
	address = strings.TrimSuffix(strings.TrimSuffix(address, "/"), tracesPath) + tracesPath
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(address), otlptracehttp.WithRetry(retry))
	if err != nil {
		return err
	}
	defer exporter.Shutdown(ctx) //nolint:errcheck // It holds nothing that is unsent.
	resourceOf := func(rank int) *resource.Resource { return rankResource("sluice", job, rank) }
	if err := send(ctx, exporter, job, resourceOf, records); err != nil {
		return fmt.Errorf("%w; check that a collector takes OTLP over HTTP there, as Jaeger does on port 4318", err)
	}
	return nil
}

// rankResource lets OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES have the last word.
func rankResource(service, job string, rank int, more ...attribute.KeyValue) *resource.Resource {
	more = append(more, semconv.ServiceName(service), semconv.ServiceInstanceID(fmt.Sprintf("%s/%d", job, rank)), keyJob.String(job), keyRank.Int(rank))
	// What cannot be read of the variables is left out, and the rest is returned.
	described, _ := resource.New(context.Background(), resource.WithAttributes(more...), resource.WithFromEnv(), resource.WithTelemetrySDK())
	return described
}

// send passes by every sampler and queue, so that it either loses nothing or says so.
func send(ctx context.Context, exporter sdktrace.SpanExporter, job string, resourceOf func(int) *resource.Resource, records []Record) error {
	var buffer spanBuffer
	providers := map[int]*sdktrace.TracerProvider{}
	for batch := range slices.Chunk(records, batchSpans) {
		buffer.spans = nil
		for i := range batch {
			r := &batch[i]
			if providers[r.Rank] == nil {
				providers[r.Rank] = sdktrace.NewTracerProvider(
					sdktrace.WithResource(resourceOf(r.Rank)), sdktrace.WithSampler(sdktrace.AlwaysSample()), sdktrace.WithSpanProcessor(&buffer))
			}
			r.makeSpan(providers[r.Rank].Tracer(scope), r.parent(job))
		}
		if err := exporter.ExportSpans(ctx, buffer.spans); err != nil {
			return err
		}
	}
	return nil
}

// A tray is a span processor that only keeps what has ended.
type spanBuffer struct{ spans []sdktrace.ReadOnlySpan }

func (*spanBuffer) OnStart(context.Context, sdktrace.ReadWriteSpan) {}
func (t *spanBuffer) OnEnd(span sdktrace.ReadOnlySpan)              { t.spans = append(t.spans, span) }
func (*spanBuffer) ForceFlush(context.Context) error                { return nil }
func (*spanBuffer) Shutdown(context.Context) error                  { return nil }
