// Package prometheus lets a program serve Sluice's metrics to Prometheus. Import it for its side effect,
//
//	import _ "github.com/sluice/sluice/runtime/prometheus"
//
// and set OTEL_METRICS_EXPORTER=prometheus when you run the program.
//
// It is separate from package runtime because Prometheus's client imports expvar, which publishes the program's
// command line at /debug/vars of [http.DefaultServeMux]. That matters only if the program serves that mux. The
// metrics have their own HTTP server, which serves nothing else.
package prometheus

import (
	"net/http"

	client "github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/sluice/sluice/internal/observe/telemetry"
)

func init() { telemetry.NewPrometheusReader = newReader }

func newReader() (sdkmetric.Reader, http.Handler, error) {
	registry := client.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo())
	if err != nil {
		return nil, nil, err
	}
	return reader, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), nil
}
