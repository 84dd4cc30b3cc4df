package telemetry

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
)

const (
	tracesPath = "/v1/traces"
	// batchSpans keeps a request far below the 4 MiB that collectors take.
	batchSpans = 512
	// exampleURL is where a Jaeger on the same machine listens.
	exampleURL = "http://localhost:4318"
	// jaegerPagePort answers any request with a page and 200, which exporters take for success.
	jaegerPagePort = "16686"
)

// retry gives up within a second, where the SDK would take a minute.
var retry = otlptracehttp.RetryConfig{Enabled: true, InitialInterval: 100 * time.Millisecond, MaxInterval: 400 * time.Millisecond, MaxElapsedTime: time.Second}

// CheckURL says what is wrong with the address of a collector, if anything.
func CheckURL(address string) error {
	switch u, err := url.Parse(address); {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return fmt.Errorf("%q is not the URL of a collector; use one such as %s", address, exampleURL)
	case u.Port() == jaegerPagePort:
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
	ofRank := func(rank int) *resource.Resource { return describeRank("sluice", job, rank) }
	if err := send(ctx, exporter, job, ofRank, records); err != nil {
		return fmt.Errorf("%w; check that a collector takes OTLP over HTTP there, as Jaeger does on port 4318", err)
	}
	return nil
}

// describeRank lets OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES have the last word.
func describeRank(service, job string, rank int, more ...attribute.KeyValue) *resource.Resource {
	more = append(more, semconv.ServiceName(service), semconv.ServiceInstanceID(fmt.Sprintf("%s/%d", job, rank)), keyJob.String(job), keyRank.Int(rank))
	// What cannot be read of the variables is left out, and the rest is returned.
	described, _ := resource.New(context.Background(), resource.WithAttributes(more...), resource.WithFromEnv(), resource.WithTelemetrySDK())
	return described
}

// send passes by every sampler and queue, so that it either loses nothing or says so.
func send(ctx context.Context, exporter sdktrace.SpanExporter, job string, ofRank func(int) *resource.Resource, records []Record) error {
	var made tray
	providers := map[int]*sdktrace.TracerProvider{}
	for batch := range slices.Chunk(records, batchSpans) {
		made.spans = nil
		for i := range batch {
			r := &batch[i]
			if providers[r.Rank] == nil {
				providers[r.Rank] = sdktrace.NewTracerProvider(
					sdktrace.WithResource(ofRank(r.Rank)), sdktrace.WithSampler(sdktrace.AlwaysSample()), sdktrace.WithSpanProcessor(&made))
			}
			r.replay(providers[r.Rank].Tracer(scope), r.parent(job))
		}
		if err := exporter.ExportSpans(ctx, made.spans); err != nil {
			return err
		}
	}
	return nil
}

// A tray is a span processor that only keeps what has ended.
type tray struct{ spans []sdktrace.ReadOnlySpan }

func (*tray) OnStart(context.Context, sdktrace.ReadWriteSpan) {}
func (t *tray) OnEnd(span sdktrace.ReadOnlySpan)              { t.spans = append(t.spans, span) }
func (*tray) ForceFlush(context.Context) error                { return nil }
func (*tray) Shutdown(context.Context) error                  { return nil }
