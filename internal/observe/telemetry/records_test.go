package telemetry

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/testing/oteltest"
	"github.com/sluice/sluice/watchdog"
)

func TestMain(m *testing.M) {
	oteltest.ClearEnvironment()
	m.Run()
}

func halo(rank int) watchdog.Operation {
	return watchdog.Operation{
		Kind: "copy", Requester: 4, Number: 97, Label: "halo", Rank: rank, Wait: watchdog.WaitBuffer, Peer: 7,
		Copy: &watchdog.Copy{Src: watchdog.Place{Rank: 0, GPU: 0}, Dst: watchdog.Place{Rank: 7, GPU: -1}, Shape: []int64{30, 30}, ElementBytes: 8},
	}
}

func TestExport(t *testing.T) {
	t.Setenv("OTEL_TRACES_SAMPLER", "always_off")
	c, began := oteltest.NewCollector(t), time.Unix(1e9, 0)
	verdict := &watchdog.Report{Cause: watchdog.OBCount, Culprits: []int{0}, Advice: []string{"a", "b"}, Rerun: "-gex:obcount 7"}
	task := watchdog.Operation{Kind: "task", Task: &watchdog.Task{Name: "sum", Rank: 2}}
	records := []Record{
		{Operation: halo(0), Began: began, Ended: began.Add(time.Second), Verdict: verdict},
		{Operation: halo(4), Began: began, Ended: began, Path: "tcp"},
		{Operation: task, Began: began, Ended: began, Trace: trace.TraceID{1}, Parent: trace.SpanID{2}, Failure: "no luck"},
	}
	for range 2 * batchSpans {
		records = append(records, Record{Operation: watchdog.Operation{Kind: "fill"}, Began: began, Ended: began})
	}
	if err := Export(t.Context(), c.URL, "job", records); err != nil {
		t.Fatal(err)
	}
	spans := c.Spans()
	if len(spans) != len(records) {
		t.Fatalf("%d spans came of %d records", len(spans), len(records))
	}

	stuck, whole, failed := spans.Named("stuck copy")[0], spans.Named("copy")[0], spans.Named("task sum")[0]
	for tag, want := range map[string]string{
		"service.name": "sluice", "sluice.rank": "0", "sluice.operation": "4:97", "sluice.label": "halo", "sluice.bytes": "7200",
		"sluice.src": "rank 0 gpu0", "sluice.dst": "rank 7 host", "sluice.wait": "buffer", "sluice.cause": "obcount",
		"sluice.culprits": "[0]", "sluice.advice": "a; b", "sluice.rerun": "-gex:obcount 7",
	} {
		if got := stuck.Tags[tag]; got != want {
			t.Errorf("%s is %q, want %q", tag, got, want)
		}
	}
	if !stuck.Began.Equal(began) || stuck.Length != time.Second || stuck.Parent != "" || !strings.HasPrefix(stuck.Failure, "obcount: rank 0") {
		t.Errorf("the stuck copy is %+v", stuck)
	}
	if whole.Trace != stuck.Trace || whole.Trace != TraceOf("job", 4, 97).String() || whole.Failure != "" || whole.Tags["sluice.path"] != "tcp" {
		t.Errorf("the requester's side of %+v is %+v", stuck, whole)
	}
	if failed.Trace != (trace.TraceID{1}).String() || failed.Parent != (trace.SpanID{2}).String() || failed.Failure != "no luck" {
		t.Errorf("the task is %+v", failed)
	}
}

func TestExportAddresses(t *testing.T) {
	c, records := oteltest.NewCollector(t), []Record{{Operation: halo(0)}}
	for i, ending := range []string{"", "/", "/v1/traces"} {
		if err := Export(t.Context(), c.URL+ending, "job", records); err != nil || len(c.Spans()) != i+1 {
			t.Errorf("%q: %v, with %d spans so far", ending, err, len(c.Spans()))
		}
	}
	wrong := httptest.NewServer(http.NotFoundHandler())
	defer wrong.Close()
	for address, advice := range map[string]string{
		wrong.URL: "check that a collector", strings.TrimPrefix(c.URL, "http://"): "use one such as http://", "": "use one such as",
	} {
		if err := Export(t.Context(), address, "job", records); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("%q: got %v, want %q", address, err, advice)
		}
	}
}

func TestJaegerUIPortIsRefused(t *testing.T) {
	if err := CheckURL("http://localhost:16686"); err == nil || !strings.Contains(err.Error(), "use port 4318") {
		t.Errorf("got %v", err)
	}
}
