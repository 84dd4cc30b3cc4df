package runtime

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/internal/testing/oteltest"
	"github.com/sluice/sluice/watchdog"
)

func TestOTLPEndpointAloneExportsTracesAndMetrics(t *testing.T) {
	for _, protocol := range []string{"", "grpc"} {
		t.Run("protocol "+protocol, func(t *testing.T) {
			c, global := oteltest.NewCollector(t), otel.GetTracerProvider()
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", c.URL)
			t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
			t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "tenant=lab")
			t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "experiment=7")
			j := newJob(t, spec{ranks: 2, nodes: 2})
			j.burst(1, 20)
			j.burst(0, 500)
			j.closeCleanly()

			spans := c.Spans()
			if len(spans.Named("copy destination")) != 20 || len(spans.Values("sluice.job")) != 1 || len(spans.Values("service.instance.id")) != 2 ||
				spans[0].Tags["service.name"] != "runtime.test" || spans[0].Tags["experiment"] != "7" || c.Header("tenant") != "lab" {
				t.Errorf("%d spans came, such as %+v", len(spans), spans[0])
			}
			for series, want := range map[[2]string]int64{
				{"copies.started"}: 520, {"copies.completed", "tcp"}: 20, {"copies.completed", "memcpy"}: 500,
				{"copied", "tcp"}: 2000, {"copied", "memcpy"}: 50000, {"pool.buffers"}: 2 * 64, {"pool.peak"}: 1,
			} {
				if got := c.Total("sluice."+series[0], series[1]); got != want {
					t.Errorf("%v is %d, want %d", series, got, want)
				}
			}
			if otel.GetTracerProvider() != global {
				t.Error("the global provider has changed")
			}
		})
	}
}

func TestDeadOrHungCollectorCausesOneWarning(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"dead": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"hung": func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		},
	} {
		t.Run(name, func(t *testing.T) {
			// server.Close waits for open requests, so it hangs unless the rank's Close has ended them.
			server := httptest.NewServer(handler)
			defer server.Close()
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
			t.Setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
			t.Setenv("OTEL_TRACES_SAMPLER", "always_on")
			j := newJob(t, spec{ranks: 1})
			j.burst(0, 10_000)
			j.closeCleanly("check the collector")
		})
	}
}

func TestMistypedSamplerKeepsTheLimits(t *testing.T) {
	for sampler, advice := range map[string]string{"always-off": "use always_on, always_off", "parentbased_traceidratio": "use a number from 0 to 1"} {
		t.Run(sampler, func(t *testing.T) {
			c := oteltest.NewCollector(t)
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", c.URL)
			t.Setenv("OTEL_TRACES_SAMPLER", sampler)
			t.Setenv("OTEL_TRACES_SAMPLER_ARG", "1%")
			j := newJob(t, spec{ranks: 1})
			j.burst(0, 2000)
			check(t, errors.Join(j.close()...))
			wantPhrases(t, j.stderr.String(), advice)
			if traced := len(c.Spans().Named("copy")); traced > 1000 {
				t.Errorf("%d of 2000 copies were traced", traced)
			}
		})
	}
}

// A hungProcessor blocks whenever a span ends, which is the worst that an application's provider can do.
type hungProcessor struct {
	tracetest.SpanRecorder
	released chan struct{}
}

func (p *hungProcessor) OnEnd(sdktrace.ReadOnlySpan) { <-p.released }

func TestHungProviderHoldsUpNeitherCopiesNorTheExit(t *testing.T) {
	t.Setenv("OTEL_TRACES_SAMPLER", "always_on")
	hung := &hungProcessor{}
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(hung))
	simulate(t, spec{ranks: 2, args: "-gex:obcount 1", options: []Option{TracerProvider(provider)}, adjust: victim(1)}, func(t *testing.T, j *job) {
		hung.released = make(chan struct{})
		defer close(hung.released)
		began := time.Now()
		j.burst(1, 5000)
		if time.Since(began) > 100*time.Millisecond {
			t.Errorf("the copies took %v", time.Since(began))
		}

		rt := j.ranks[0]
		j.data[1].Hold(true)
		copied := rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8))
		j.kill(1)
		began = time.Now()
		verdictOf(t, rt.Wait(bg, copied), watchdog.PeerLost)
		failed := time.Now()
		j.abandon()
		if failed.Sub(began) > 2*time.Second || time.Since(failed) > 2*time.Second {
			t.Errorf("the verdict took %v, and Close %v", failed.Sub(began), time.Since(failed))
		}
	})
}

func TestGRPCTakesAnyTarget(t *testing.T) {
	for name, target := range map[string]func(c *oteltest.Collector, port string) string{
		"a name and a port":     func(_ *oteltest.Collector, port string) string { return "localhost:" + port },
		"an address and a port": func(_ *oteltest.Collector, port string) string { return "127.0.0.1:" + port },
		"a resolver":            func(_ *oteltest.Collector, port string) string { return "dns:///127.0.0.1:" + port },
		"a Unix socket":         func(c *oteltest.Collector, _ string) string { return "unix://" + c.Socket },
	} {
		t.Run(name, func(t *testing.T) {
			c := oteltest.NewCollector(t)
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", target(c, must(url.Parse(c.URL)).Port()))
			t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
			t.Setenv("OTEL_EXPORTER_OTLP_INSECURE", "true")
			j := newJob(t, spec{ranks: 2, nodes: 2})
			j.burst(1, 20)
			j.closeCleanly()
			if spans, copies := len(c.Spans().Named("copy")), c.Total("sluice.copies.started", ""); spans != 20 || copies != 20 {
				t.Errorf("the collector has %d spans and a count of %d, of 20 copies", spans, copies)
			}
		})
	}
}

func TestMetricsCountStallsFailuresAndVerdicts(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	total := func(name string) (total int64) {
		var all metricdata.ResourceMetrics
		check(t, reader.Collect(bg, &all))
		for _, metric := range all.ScopeMetrics[0].Metrics {
			if sum, _ := metric.Data.(metricdata.Sum[int64]); metric.Name == name {
				for _, point := range sum.DataPoints {
					total += point.Value
				}
			}
		}
		return total
	}
	options := []Option{MeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))}
	simulate(t, spec{ranks: 3, args: "-gex:obcount 1 -gex:reclaim 0 -wd:action error", options: options}, func(t *testing.T, j *job) {
		defer j.abandon()
		rt := j.ranks[0]
		j.burst(1, 10)
		if n := total("sluice.credit.stalls"); n != 0 {
			t.Errorf("%d stalls in 10 copies", n)
		}
		j.data[1].Hold(true)
		time.AfterFunc(time.Second, func() { j.data[1].Hold(false) })
		j.burst(1, 4096+7)
		verdictOf(t, rt.Wait(bg, rt.Copy(bg, j.zeros(2, 8), j.zeros(0, 8))), watchdog.OBCount)
		time.Sleep(time.Second)
		for name, want := range map[string]int64{"credit.stalls": 7, "pool.waits": 1, "copies.failed": 1, "verdicts": 3} {
			if got := total("sluice." + name); got != want {
				t.Errorf("%s is %d, want %d", name, got, want)
			}
		}
	})
}
