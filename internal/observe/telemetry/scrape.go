package telemetry

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
)

// scrapeHeaderTime is how long a scraper may take to say what it wants.
const scrapeHeaderTime = 10 * time.Second

// NewPrometheusReader returns a reader, and the handler that shows its metrics. It is nil unless the
// program imports runtime/prometheus, which sets it before main begins.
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
		return nil, nil, fmt.Errorf("%w; set OTEL_EXPORTER_PROMETHEUS_PORT to the first of as many free ports as the machine has ranks", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", handler)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: scrapeHeaderTime}
	t.errands.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			t.config.Log.Warn("no longer serving metrics to Prometheus", "reason", err)
		}
	})
	return reader, func() { _ = server.Close() }, nil
}
