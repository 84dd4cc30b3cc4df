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

// A Record describes an operation as one rank saw it, so that a span can be made for it afterwards.
type Record struct {
	// Operation.Rank is the rank that saw it.
	watchdog.Operation
	Began, Ended time.Time
	// Trace and Parent identify the parent span. If Trace is zero, [TraceOf] gives the trace.
	Trace  trace.TraceID
	Parent trace.SpanID
	// Path is the name of a copy's path.
	Path string
	// Failure is the text of the operation's error, if it failed.
	Failure string
	// Verdict is set if the operation was stuck. Ended is then the time at which it was found stuck.
	Verdict *watchdog.Report
}

// TraceOf returns the trace ID for an operation that had no trace. It is a hash, so all ranks compute the same ID
// without exchanging a message.
func TraceOf(job string, requester int, number uint64) trace.TraceID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d:%d", job, requester, number))
	return trace.TraceID(sum[:len(trace.TraceID{})])
}

// parent returns the context of the parent span, always marked as sampled. If there is no parent span, the context
// still sets the trace ID.
func (r *Record) parent(job string) trace.SpanContext {
	return trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: cmp.Or(r.Trace, TraceOf(job, r.Requester, r.Number)), SpanID: r.Parent, TraceFlags: trace.FlagsSampled, Remote: true,
	})
}

// makeSpan makes the record's span, and reports whether the tracer's sampler kept it.
func (r *Record) makeSpan(tracer trace.Tracer, parent trace.SpanContext) bool {
	name, failure := r.Kind, r.Failure
	if r.Task != nil {
		name = spanName(name, r.Task.Name)
	}
	attributes := append(operationAttributes(&r.Operation, r.Path), keyRank.Int(r.Rank))
	if r.Verdict != nil {
		name = "stuck " + name
		failure = (&watchdog.Error{Report: r.Verdict}).Error()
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
	// batchSpans keeps a request far below the 4 MiB that collectors accept.
	batchSpans = 512
	// exampleURL is where a Jaeger on the same host listens.
	exampleURL = "http://localhost:4318"
	// jaegerUIPort answers any request with a web page and status 200, which an exporter mistakes for success.
	jaegerUIPort = "16686"
)

// retry gives up within a second, whereas the SDK's default takes a minute.
var retry = otlptracehttp.RetryConfig{Enabled: true, InitialInterval: 100 * time.Millisecond, MaxInterval: 400 * time.Millisecond, MaxElapsedTime: time.Second}

// CheckURL returns an error if address cannot be the URL of a collector.
func CheckURL(address string) error {
	switch u, err := url.Parse(address); {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return fmt.Errorf("%q is not the URL of a collector; use one such as %s", address, exampleURL)
	case u.Port() == jaegerUIPort:
		return fmt.Errorf("%q is Jaeger's web page, which drops what it is sent; use port 4318, as in %s", address, exampleURL)
	}
	return nil
}

// Export sends the records of a job to a collector, by OTLP over HTTP. The address
// may end in /v1/traces or leave that out. The OTEL_* variables for the service's name,
// headers and certificates apply. Every call gives its spans new IDs.
func Export(ctx context.Context, address, job string, records []Record) error {
	if err := CheckURL(address); err != nil {
		return err
	}
	address = strings.TrimSuffix(strings.TrimSuffix(address, "/"), tracesPath) + tracesPath
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(address), otlptracehttp.WithRetry(retry))
	if err != nil {
		return err
	}
	defer exporter.Shutdown(ctx) //nolint:errcheck // It has no unsent spans.
	resourceOf := func(rank int) *resource.Resource { return rankResource("sluice", job, rank) }
	if err := send(ctx, exporter, job, resourceOf, records); err != nil {
		return fmt.Errorf("%w; check that a collector takes OTLP over HTTP there, as Jaeger does on port 4318", err)
	}
	return nil
}

// rankResource returns the resource that describes a rank. OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES override it.
func rankResource(service, job string, rank int, more ...attribute.KeyValue) *resource.Resource {
	more = append(more, semconv.ServiceName(service), semconv.ServiceInstanceID(fmt.Sprintf("%s/%d", job, rank)), keyJob.String(job), keyRank.Int(rank))
	// If part of a variable is malformed, New leaves out that part and still returns the rest.
	described, _ := resource.New(context.Background(), resource.WithAttributes(more...), resource.WithFromEnv(), resource.WithTelemetrySDK())
	return described
}

// send exports records without any sampler or queue, so it either loses nothing or returns an error.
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

// A spanBuffer is a span processor that only collects the spans that have ended.
type spanBuffer struct{ spans []sdktrace.ReadOnlySpan }

func (*spanBuffer) OnStart(context.Context, sdktrace.ReadWriteSpan) {}
func (t *spanBuffer) OnEnd(span sdktrace.ReadOnlySpan)              { t.spans = append(t.spans, span) }
func (*spanBuffer) ForceFlush(context.Context) error                { return nil }
func (*spanBuffer) Shutdown(context.Context) error                  { return nil }
