package telemetry

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/testing/oteltest"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/netbuf"
)

// rankConfig describes one rank of a job of two. The rank logs its warnings to log.
func rankConfig(rank int, log io.Writer) Config {
	return Config{
		Job: "job", Rank: rank, Index: rank, Traced: true, Ledger: ledger.New(rank, 2),
		Pool: func() netbuf.Stats { return netbuf.Stats{} },
		Log:  slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
}

// logged returns the text of a log without the escapes that slog adds to quotes.
func logged(log *testenv.Output) string { return strings.ReplaceAll(log.String(), `\"`, `"`) }

func TestVariablesThatExportNothingStartNothingAndWarnAtMostOnce(t *testing.T) {
	c := oteltest.NewCollector(t)
	for variables, warning := range map[string]string{
		"OTEL_EXPORTER_OTLP_ENDPOINT=":                                        "",
		"OTEL_SDK_DISABLED=true":                                              "",
		"OTEL_TRACES_EXPORTER=none OTEL_METRICS_EXPORTER=none":                "",
		"OTEL_TRACES_EXPORTER=zipkin OTEL_METRICS_EXPORTER=none":              `OTEL_TRACES_EXPORTER names "zipkin", which Sluice lacks; use otlp or none`,
		"OTEL_EXPORTER_OTLP_PROTOCOL=udp":                                     "use http/protobuf, http/json or grpc",
		"OTEL_EXPORTER_OTLP_ENDPOINT=" + strings.TrimPrefix(c.URL, "http://"): "is not the URL of a collector; use one such as http://",
	} {
		t.Run(variables, func(t *testing.T) {
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", c.URL)
			for _, variable := range strings.Fields(variables) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			var log testenv.Output
			for rank := range 2 {
				config := rankConfig(rank, &log)
				started := Start(config)
				started.Close()
				if started != nil || config.Ledger.Tracer != nil {
					t.Errorf("rank %d started telemetry", rank)
				}
			}
			if got := logged(&log); !strings.Contains(got, warning) || strings.Count(got, "\n") != min(len(warning), 1) {
				t.Errorf("want %q once, got %q", warning, got)
			}
		})
	}
}

// After a verdict, Close may be called while the export that the verdict started is still under way.
func TestCloseDuringAnExportBlamesNoCollector(t *testing.T) {
	var requests atomic.Int32
	begun := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		number := requests.Add(1)
		if number == 1 {
			close(begun)
			<-r.Context().Done()
		}
	}))
	defer server.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", server.URL)
	var log testenv.Output
	started := Start(rankConfig(0, &log))
	started.Flush()
	<-begun
	started.Close()
	if log.String() != "" {
		t.Errorf("the rank logged:\n%s", &log)
	}
	if requests.Load() != 2 {
		t.Errorf("%d exports came, want the one that was cut short and the last", requests.Load())
	}
}

func TestPrometheusWithoutItsImportNamesTheLineToAdd(t *testing.T) {
	t.Setenv("OTEL_METRICS_EXPORTER", "prometheus")
	var log testenv.Output
	for rank := range 2 {
		Start(rankConfig(rank, &log)).Close()
	}
	const line = `import _ "github.com/sluice/sluice/runtime/prometheus"`
	if got := logged(&log); strings.Count(got, line) != 1 {
		t.Errorf("want %s once, got %q", line, got)
	}
}
