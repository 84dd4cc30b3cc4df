package telemetry

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/sluice/sluice/internal/base/proc"
)

// spanExporter and metricExporter wrap the SDK's exporters. They cancel their requests when the Telemetry closes,
// and they handle errors themselves, because the SDK would pass each error to a global handler that prints it.

type spanExporter struct {
	sdktrace.SpanExporter
	owner *Telemetry
}

func (t *Telemetry) newSpanExporter(s signal) (e spanExporter, err error) {
	e.owner = t
	if s.grpcTarget != "" {
		e.SpanExporter, err = otlptracegrpc.New(t.ctx, otlptracegrpc.WithEndpoint(s.grpcTarget), otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig(retry)))
	} else {
		e.SpanExporter, err = otlptracehttp.New(t.ctx, otlptracehttp.WithRetry(retry))
	}
	return e, err
}

func (e spanExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	err := e.owner.untilClosed(ctx, func(ctx context.Context) error { return e.SpanExporter.ExportSpans(ctx, spans) })
	e.owner.warnExportFailed("traces", err)
	return nil
}

type metricExporter struct {
	sdkmetric.Exporter
	owner    *Telemetry
	implicit bool
}

func (t *Telemetry) newPushReader(s signal) (_ sdkmetric.Reader, err error) {
	e := metricExporter{owner: t, implicit: s.implicit}
	if s.grpcTarget != "" {
		e.Exporter, err = otlpmetricgrpc.New(t.ctx, otlpmetricgrpc.WithEndpoint(s.grpcTarget), otlpmetricgrpc.WithRetry(otlpmetricgrpc.RetryConfig(retry)))
	} else {
		e.Exporter, err = otlpmetrichttp.New(t.ctx, otlpmetrichttp.WithRetry(otlpmetrichttp.RetryConfig(retry)))
	}
	if err != nil {
		return nil, err
	}
	return sdkmetric.NewPeriodicReader(e), nil
}

func (e metricExporter) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	err := e.owner.untilClosed(ctx, func(ctx context.Context) error { return e.Exporter.Export(ctx, metrics) })
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		// The reader is shutting down, and sends the counts once more.
	case err != nil && e.implicit:
		// Jaeger refuses metrics, and the user has not asked for them, so this is not worth a warning.
		e.owner.config.Log.Info("the collector did not take the metrics", "reason", err)
	default:
		e.owner.warnExportFailed("metrics", err)
	}
	return nil
}

// untilClosed calls export with a context that is also canceled when the Telemetry closes.
func (t *Telemetry) untilClosed(ctx context.Context, export func(context.Context) error) error {
	if err := t.ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	return export(ctx)
}

// scrapeHeaderTimeout is how long a scraper may take to send its request's header.
const scrapeHeaderTimeout = 10 * time.Second

// NewPrometheusReader returns a reader, and the handler that serves its metrics. It is nil unless the program imports
// runtime/prometheus, which sets it before main begins.
var NewPrometheusReader func() (sdkmetric.Reader, http.Handler, error)

const addPrometheus = `the program was built without that exporter; add this line to it: ` +
	`import _ "github.com/sluice/sluice/runtime/prometheus"`

// newScrapedReader serves /metrics until stop is called.
func (t *Telemetry) newScrapedReader() (_ sdkmetric.Reader, stop func(), err error) {
	address, err := prometheusAddress(t.config.Index)
	if err != nil {
		return nil, nil, err
	}
	reader, handler, err := NewPrometheusReader()
	if err != nil {
		return nil, nil, err
	}
	listener, err := new(net.ListenConfig).Listen(t.ctx, "tcp", address)
	if err != nil {
		return nil, nil, fmt.Errorf("%w; set OTEL_EXPORTER_PROMETHEUS_PORT to the first of as many free ports as the host has ranks", err)
	}
	proc.CloseSocketOnFork(listener)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", handler)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: scrapeHeaderTimeout}
	t.background.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			t.config.Log.Warn("no longer serving metrics to Prometheus", "reason", err)
		}
	})
	return reader, func() { _ = server.Close() }, nil
}
