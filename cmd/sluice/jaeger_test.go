package main

import (
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/cli/demo"
	"github.com/sluice/sluice/internal/testing/oteltest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestDemoInJaeger(t *testing.T) {
	t.Parallel()
	jaeger := oteltest.StartJaeger(t)
	t.Run("healthy", func(t *testing.T) {
		// Jaeger does not accept metrics, and that must not cause a warning.
		verifiedDemo(t, sluice(t, "demo -json -n 4 -nodes 4").with("OTEL_EXPORTER_OTLP_ENDPOINT="+jaeger.URL, "OTEL_SERVICE_NAME=healthy").succeeds())
		checkThirdPartyTrace(t, jaeger, "healthy")
	})
	unsampled := []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + jaeger.GRPC, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_TRACES_SAMPLER=always_off"}
	t.Run("starved, and staying", func(t *testing.T) {
		j := sluice(t, "run -n 3 -nodes 3 -- SELF starve -gex:reclaim 0 -gex:obcount 1 -wd:action error").with(unsampled...).with("OTEL_SERVICE_NAME=staying").asJob(3)
		jaeger.Await(t, "staying", func(spans oteltest.Spans) bool { return len(spans) > 0 })
		testenv.Check(t, j.stdin.Close())
		checkStuckSpans(t, jaeger, "staying", j.ends(70))
	})
	t.Run("starved, and exiting", func(t *testing.T) {
		if testenv.Race {
			t.Skip("the exit does not wait for spans, and under the race detector 800 of them can take longer than it allows")
		}
		_, stderr := sluice(t, "demo -gex:reclaim 0 -gex:obcount 2").with(unsampled...).with("OTEL_SERVICE_NAME=exiting").exits(70)
		checkStuckSpans(t, jaeger, "exiting", stderr)
	})
}

func TestVerdictAndExitComeThoughTheCollectorHangs(t *testing.T) {
	t.Parallel()
	// The kernel accepts the connections, and nothing ever answers them.
	hung, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, hung.Close()) })
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			_, stderr := sluice(t, "demo -n 3 -nodes 3 -gex:reclaim 0 -gex:obcount 1").with("OTEL_EXPORTER_OTLP_ENDPOINT=http://"+hung.Addr().String(),
				"OTEL_EXPORTER_OTLP_PROTOCOL="+protocol, "OTEL_EXPORTER_OTLP_TIMEOUT=3600000").exits(70)
			stderr = withoutRepeats(stderr)
			find(t, stderr, `^sluice watchdog: cause=obcount `)
			find(t, stderr, `oldest stuck: .*, trace [0-9a-f]{32}$`)
		})
	}
}

func checkThirdPartyTrace(t *testing.T, jaeger *oteltest.Jaeger, service string) {
	var id string
	all := jaeger.Await(t, service, func(spans oteltest.Spans) bool {
		for _, source := range spans.Named("copy source") {
			trace := spans.Where(func(s oteltest.Span) bool { return s.Trace == source.Trace })
			// A rank exports its spans of a copy together, the parent last.
			id = source.Trace
			if len(trace.Values("sluice.rank")) == 3 && len(trace.Named("copy")) == 1 && len(trace.Named("wire")) == 2 &&
				len(trace.Named("copy destination")) == 1 && len(trace.Named("staging")) == 1 && len(trace.Named("wait for buffer")) == 1 {
				return true
			}
		}
		return false
	})
	if copies := len(all.Named("copy")); copies > demo.Copies/4 {
		t.Errorf("%d of %d copies were traced", copies, demo.Copies)
	}

	trace := jaeger.Trace(t, id)
	root, source, destination := trace.Named("copy")[0], trace.Named("copy source")[0], trace.Named("copy destination")[0]
	if root.Parent != "" || source.Parent != root.ID || destination.Parent != root.ID {
		t.Errorf("the three ranks' spans are not one tree: %+v", trace)
	}
	for tag, want := range map[string]string{
		"sluice.bytes": "7200", "sluice.path": "tcp", "sluice.label": "tile",
		"sluice.src": "rank " + source.Tags["sluice.rank"] + " host", "sluice.dst": "rank " + destination.Tags["sluice.rank"] + " host",
	} {
		if got := root.Tags[tag]; got != want {
			t.Errorf("%s is %q, want %q", tag, got, want)
		}
	}
	if stages := slices.Sorted(slices.Values(trace.Under(source).Names())); !slices.Equal(stages, []string{"staging", "wait for buffer", "wire"}) {
		t.Errorf("the source's stages are %q", stages)
	}
}

func checkStuckSpans(t *testing.T, jaeger *oteltest.Jaeger, service, stderr string) {
	stderr = withoutRepeats(stderr)
	oldest := find(t, stderr, `oldest stuck: copy (\d+:\d+) "tile" .*, trace ([0-9a-f]{32})$`)
	rerun := find(t, stderr, `^rerun with: (.*)$`)[0]
	printed := regexp.MustCompile(`trace ([0-9a-f]{32})`).FindAllStringSubmatch(stderr, -1)
	starved := func(s oteltest.Span) bool { return s.Name == "stuck copy" && s.Tags["sluice.wait"] == "buffer" }
	all := jaeger.Await(t, service, func(spans oteltest.Spans) bool {
		return !slices.ContainsFunc(printed, func(id []string) bool {
			return !slices.ContainsFunc(spans, func(s oteltest.Span) bool { return s.Trace == id[1] && starved(s) })
		})
	})

	stuck := jaeger.Trace(t, oldest[1]).Where(starved)[0]
	if stuck.Tags["sluice.operation"] != oldest[0] || !strings.HasPrefix(stuck.Failure, "obcount: rank") || stuck.Tags["sluice.cause"] != "obcount" ||
		stuck.Tags["sluice.rerun"] != rerun || !strings.Contains(stuck.Tags["sluice.advice"], "reclaiming would also cure it") || stuck.Length == 0 {
		t.Errorf("the span of copy %s is %+v", oldest[0], stuck)
	}
	for _, rank := range all.Values("sluice.rank") {
		if n := len(all.Where(func(s oteltest.Span) bool { return s.Tags["sluice.rank"] == rank })); n > 100 {
			t.Errorf("rank %s exported %d spans", rank, n)
		}
	}
}
