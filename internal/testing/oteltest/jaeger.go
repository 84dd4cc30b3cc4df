package oteltest

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

const (
	// jaegerFile is where .ci/jaeger/build puts the program, under the user's cache folder.
	jaegerFile = "sluice/jaeger-v1.42.0/jaeger"
	// jaegerHost is on loopback. No other test uses it, so a port that was free there
	// is still free when Jaeger takes it.
	jaegerHost = "127.0.16.86"
	// awaitTimeout is how long Await polls before it fails the test.
	awaitTimeout = time.Minute
)

// A Jaeger is a real Jaeger process, which keeps its spans in memory.
type Jaeger struct {
	// URL accepts OTLP over HTTP, and GRPC accepts it over gRPC.
	URL, GRPC string
	query     string
}

// StartJaeger starts a Jaeger that stops when the test ends. If there is no such program, it calls [testenv.Missing].
func StartJaeger(t testing.TB) *Jaeger {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), jaegerProgram(t), "--collector.otlp.enabled")
	at := freeAddresses(t, "collector.otlp.http", "collector.otlp.grpc", "collector.grpc-server", "collector.http-server",
		"query.http-server", "query.grpc-server", "admin.http", "http-server")
	for name, address := range at {
		cmd.Args = append(cmd.Args, fmt.Sprintf("--%s.host-port=%s", name, address))
	}
	for _, name := range []string{"jaeger-binary", "jaeger-compact", "zipkin-compact"} {
		cmd.Args = append(cmd.Args, fmt.Sprintf("--processor.%s.server-host-port=%s:0", name, jaegerHost))
	}
	// Without JAEGER_DISABLED, Jaeger would trace its own queries and send those traces to a fixed port.
	cmd.Env = []string{"JAEGER_DISABLED=true"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	log, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // It was killed.

	var output strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(log, &output)); !strings.Contains(lines.Text(), `"status":"ready"`); {
		if !lines.Scan() {
			t.Fatalf("Jaeger did not start:\n%s", &output)
		}
	}
	go io.Copy(io.Discard, log) //nolint:errcheck // It ends with Jaeger.
	return &Jaeger{URL: "http://" + at["collector.otlp.http"], GRPC: "http://" + at["collector.otlp.grpc"], query: "http://" + at["query.http-server"]}
}

// jaegerProgram returns the program's path. Building the program takes minutes, so it is done here only in CI.
func jaegerProgram(t testing.TB) string {
	t.Helper()
	program := filepath.Join(testenv.CacheDir(), jaegerFile)
	if _, source, _, _ := goruntime.Caller(0); os.Getenv("CI") != "" {
		if output, err := exec.CommandContext(t.Context(), filepath.Join(filepath.Dir(source), "../../../.ci/jaeger/build")).CombinedOutput(); err != nil {
			t.Fatalf("building Jaeger: %v\n%s", err, output)
		}
	}
	if _, err := os.Stat(program); err != nil {
		testenv.Missing(t, "this test needs the Jaeger that .ci/jaeger/build makes: %v", err)
	}
	return program
}

func freeAddresses(t testing.TB, names ...string) map[string]string {
	addresses := map[string]string{}
	for _, name := range names {
		listener, err := net.Listen("tcp", jaegerHost+":0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close() //nolint:errcheck // All stay open until the last is chosen.
		addresses[name] = listener.Addr().String()
	}
	return addresses
}

// Await returns the spans of a service once they satisfy done. It polls, since Jaeger
// answers an exporter before it has stored anything.
func (j *Jaeger) Await(t testing.TB, service string, done func(Spans) bool) Spans {
	t.Helper()
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(awaitTimeout); ; <-tick.C {
		spans := j.get(t, "/api/traces?limit=100000&service="+url.QueryEscape(service))
		if done(spans) {
			return spans
		}
		if time.Now().After(deadline) {
			t.Fatalf("the expected spans are not among the %d spans of %s", len(spans), service)
		}
	}
}

// Trace returns the spans that Jaeger has of one trace.
func (j *Jaeger) Trace(t testing.TB, id string) Spans {
	t.Helper()
	return j.get(t, "/api/traces/"+id)
}

type jaegerTag struct {
	Key   string
	Value json.RawMessage
}

type jaegerTrace struct {
	Spans []struct {
		TraceID, SpanID, OperationName, ProcessID string
		References                                []struct{ SpanID string }
		StartTime, Duration                       int64 // In microseconds.
		Tags                                      []jaegerTag
	}
	Processes map[string]struct {
		ServiceName string
		Tags        []jaegerTag
	}
}

func (j *Jaeger) get(t testing.TB, path string) (spans Spans) {
	t.Helper()
	response, err := http.Get(j.query + path)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close() //nolint:errcheck // It was only read.
	var answer struct{ Data []jaegerTrace }
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		t.Fatalf("%s: %s: %v", path, response.Status, err)
	}
	for _, trace := range answer.Data {
		spans = append(spans, trace.spans()...)
	}
	return spans
}

func (t *jaegerTrace) spans() (spans Spans) {
	for _, s := range t.Spans {
		process := t.Processes[s.ProcessID]
		span := Span{
			Trace: s.TraceID, ID: s.SpanID, Name: s.OperationName, Tags: map[string]string{"service.name": process.ServiceName},
			Began: time.UnixMicro(s.StartTime), Length: time.Duration(s.Duration) * time.Microsecond,
		}
		for _, parent := range s.References {
			span.Parent = parent.SpanID
		}
		for _, tag := range slices.Concat(process.Tags, s.Tags) {
			text := string(tag.Value)
			_ = json.Unmarshal(tag.Value, &text) // A value that is not a string keeps its JSON text.
			span.Tags[tag.Key] = text
		}
		if span.Tags["error"] == "true" {
			span.Failure = span.Tags["otel.status_description"]
		}
		spans = append(spans, span)
	}
	return spans
}
