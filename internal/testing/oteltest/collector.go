package oteltest

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	colmetrics "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	coltrace "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// A Collector accepts OTLP over HTTP and over gRPC, on one port.
type Collector struct {
	URL string
	// Socket is the path of a Unix socket on which it listens too.
	Socket string

	mu      sync.Mutex
	spans   Spans
	points  map[point]int64
	headers http.Header
}

// A point identifies one rank's time series. label is the value of its attribute other than the rank, if it has one.
type point struct{ metric, label, rank string }

// NewCollector starts a Collector that stops when the test ends.
func NewCollector(t testing.TB) *Collector {
	c, rpc, mux := &Collector{points: map[point]int64{}}, grpc.NewServer(), http.NewServeMux()
	coltrace.RegisterTraceServiceServer(rpc, traceService{Collector: c})
	colmetrics.RegisterMetricsServiceServer(rpc, metricsService{Collector: c})
	mux.Handle("/", rpc)
	mux.Handle("POST /v1/traces", overHTTP(traceService{Collector: c}.Export))
	mux.Handle("POST /v1/metrics", overHTTP(metricsService{Collector: c}.Export))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		c.headers = r.Header.Clone()
		c.mu.Unlock()
		mux.ServeHTTP(w, r)
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	c.URL, c.Socket = server.URL, filepath.Join(t.TempDir(), "s")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", c.Socket)
	if err != nil {
		t.Fatal(err)
	}
	go server.Config.Serve(listener) //nolint:errcheck // It ends with the listener.
	t.Cleanup(func() { _ = listener.Close() })
	return c
}

func overHTTP[Request, Response any, Message interface {
	*Request
	proto.Message
}](export func(context.Context, Message) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		request := Message(new(Request))
		body, err := io.ReadAll(r.Body)
		if err != nil || proto.Unmarshal(body, request) != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		_, _ = export(r.Context(), request) // Neither service fails.
	}
}

// Spans returns the spans that have arrived so far.
func (c *Collector) Spans() Spans {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans)
}

// Header returns an HTTP header of the latest request.
func (c *Collector) Header(name string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.headers.Get(name)
}

// Total adds up the latest values of a metric over the ranks. label is the value of its
// attribute other than the rank, or "" if it has none.
func (c *Collector) Total(metric, label string) (total int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for p, value := range c.points {
		if p.metric == metric && p.label == label {
			total += value
		}
	}
	return total
}

type traceService struct {
	coltrace.UnimplementedTraceServiceServer
	*Collector
}

func (s traceService) Export(_ context.Context, request *coltrace.ExportTraceServiceRequest) (*coltrace.ExportTraceServiceResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, resource := range request.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, span := range scope.Spans {
				s.spans = append(s.spans, Span{
					Trace: hex.EncodeToString(span.TraceId), ID: hex.EncodeToString(span.SpanId), Parent: hex.EncodeToString(span.ParentSpanId),
					Name: span.Name, Began: time.Unix(0, int64(span.StartTimeUnixNano)), Length: time.Duration(span.EndTimeUnixNano - span.StartTimeUnixNano),
					Failure: span.Status.GetMessage(), Tags: tags(slices.Concat(resource.Resource.GetAttributes(), span.Attributes)),
				})
			}
		}
	}
	return &coltrace.ExportTraceServiceResponse{}, nil
}

type metricsService struct {
	colmetrics.UnimplementedMetricsServiceServer
	*Collector
}

func (s metricsService) Export(_ context.Context, request *colmetrics.ExportMetricsServiceRequest) (*colmetrics.ExportMetricsServiceResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, resource := range request.ResourceMetrics {
		for _, scope := range resource.ScopeMetrics {
			for _, metric := range scope.Metrics {
				for _, data := range slices.Concat(metric.GetSum().GetDataPoints(), metric.GetGauge().GetDataPoints()) {
					p := point{metric: metric.Name}
					for key, value := range tags(data.Attributes) {
						if strings.HasSuffix(key, ".rank") {
							p.rank = value
						} else {
							p.label = value
						}
					}
					s.points[p] = data.GetAsInt()
				}
			}
		}
	}
	return &colmetrics.ExportMetricsServiceResponse{}, nil
}

func tags(attributes []*common.KeyValue) map[string]string {
	all := map[string]string{}
	for _, a := range attributes {
		all[a.Key] = text(a.Value)
	}
	return all
}

func text(value *common.AnyValue) string {
	switch v := value.Value.(type) {
	case *common.AnyValue_IntValue:
		return fmt.Sprint(v.IntValue)
	case *common.AnyValue_BoolValue:
		return fmt.Sprint(v.BoolValue)
	case *common.AnyValue_ArrayValue:
		var items []string
		for _, item := range v.ArrayValue.Values {
			items = append(items, text(item))
		}
		return "[" + strings.Join(items, ",") + "]"
	}
	return value.GetStringValue()
}
