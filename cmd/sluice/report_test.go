package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/oteltest"
)

func TestReportAsPageAndSpans(t *testing.T) {
	demo := sluice(t, "demo -n 4 -nodes 4 -gex:reclaim 0 -gex:obcount 2 -wd:journal .")
	demo.exits(70)
	collector, page := oteltest.NewCollector(t), filepath.Join(t.TempDir(), "page.html")
	stdout, stderr := sluice(t, "report", demo.Dir, "-html", page, "-otlp", collector.URL).exits(0)
	rerun := find(t, stdout, `^rerun with: (.*)$`)[0]
	if text, err := os.ReadFile(page); err != nil || !strings.Contains(string(text), "Rerun with <code>"+rerun) {
		t.Errorf("the page lacks %q: %v", rerun, err)
	}

	sent, spans := find(t, stderr, `^sluice: sent (\d+) operations .* sluice.job=(\w+)$`), collector.Spans()
	if len(spans) != number(t, sent[0]) || !slices.Equal(spans.Values("sluice.job"), sent[1:]) {
		t.Errorf("%d spans of jobs %v arrived; %s", len(spans), spans.Values("sluice.job"), stderr)
	}
	stuck := spans.Named("stuck copy")
	if len(stuck) == 0 || slices.ContainsFunc(stuck, func(s oteltest.Span) bool { return !strings.Contains(s.Failure, "obcount") || s.Length <= 0 }) {
		t.Errorf("the stuck copies are %.1000v", stuck)
	}
	// A third-party copy is one trace, in which its requester waits for its source.
	done := spans.Named("copy").Where(func(s oteltest.Span) bool { return s.Failure == "" })
	if !slices.ContainsFunc(done, func(s oteltest.Span) bool {
		return s.Length > 0 && len(done.Where(func(other oteltest.Span) bool { return other.Trace == s.Trace }).Values("sluice.rank")) == 2
	}) {
		t.Errorf("none of %d completed copies was seen by two ranks", len(done))
	}

	jaeger := oteltest.StartJaeger(t)
	sluice(t, "report", demo.Dir, "-otlp", jaeger.URL).exits(0)
	jaeger.Await(t, "sluice", func(got oteltest.Spans) bool { return len(got.Named("stuck copy").Values("sluice.rerun")) == 1 })

	_, stderr = sluice(t, "report", demo.Dir, "-otlp", collector.URL+"/elsewhere").exits(1)
	find(t, stderr, "check that a collector takes OTLP")
}

func TestReportAndStatusExplainBadArguments(t *testing.T) {
	for line, want := range map[string]struct {
		status int
		text   string
	}{
		"report a b":           {2, "reads one job"},
		"report -html=":        {2, "needs the name of a file"},
		"report -html -json":   {2, "needs the name of a file"},
		"report -otlp jaeger":  {2, "not the URL of a collector"},
		"report no-such":       {1, "no-such: no such file.*name the sluice-JOB folder"},
		"status a b":           {2, "one job"},
		"status -stacks three": {2, "not a rank or a range"},
	} {
		_, stderr := sluice(t, line).exits(want.status)
		find(t, stderr, want.text)
	}
}
