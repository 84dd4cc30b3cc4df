package runtime

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/oteltest"
)

// An appTracer is an application's provider, which keeps its spans.
type appTracer struct {
	*sdktrace.TracerProvider
	recorder *tracetest.SpanRecorder
}

func newAppTracer(options ...sdktrace.TracerProviderOption) appTracer {
	recorder := tracetest.NewSpanRecorder()
	return appTracer{sdktrace.NewTracerProvider(append(options, sdktrace.WithSpanProcessor(recorder))...), recorder}
}

func (a appTracer) options() []Option { return []Option{TracerProvider(a)} }

func (a appTracer) spans() (spans oteltest.Spans) {
	for _, s := range a.recorder.Ended() {
		span := oteltest.Span{
			Trace: s.SpanContext().TraceID().String(), ID: s.SpanContext().SpanID().String(), Name: s.Name(),
			Began: s.StartTime(), Length: s.EndTime().Sub(s.StartTime()), Tags: map[string]string{},
		}
		if s.Parent().HasSpanID() {
			span.Parent = s.Parent().SpanID().String()
		}
		if s.Status().Code == codes.Error {
			span.Failure = s.Status().Description
		}
		for _, a := range s.Attributes() {
			span.Tags[string(a.Key)] = a.Value.String()
		}
		spans = append(spans, span)
	}
	return spans
}

// onlySpan returns the one span with a name, and checks some of its tags, given as keys and values.
func onlySpan(t *testing.T, spans oteltest.Spans, name string, tags ...string) oteltest.Span {
	t.Helper()
	named := spans.Named(name)
	if len(named) != 1 {
		t.Fatalf("%d spans are named %q, among %.20q", len(named), name, spans.Names())
	}
	for pair := range slices.Chunk(tags, 2) {
		if got := named[0].Tags["sluice."+pair[0]]; got != pair[1] {
			t.Errorf("%s has %s %q, want %q", name, pair[0], got, pair[1])
		}
	}
	return named[0]
}

func wantLength(t *testing.T, span oteltest.Span, want time.Duration) {
	t.Helper()
	if span.Length < want-10*time.Millisecond || span.Length > want+10*time.Millisecond {
		t.Errorf("%s took %v, want %v", span.Name, span.Length, want)
	}
}

func TestThirdPartyCopyIsOneTrace(t *testing.T) {
	app := newAppTracer()
	simulate(t, spec{ranks: 3, options: app.options()}, func(t *testing.T, j *job) {
		rt, dst := j.ranks[2], j.zeros(1, 7200)
		ctx, step := app.Tracer("app").Start(bg, "step")
		gate := rt.NewUserEvent("gate")
		j.data[1].Hold(true)
		copied := rt.Copy(ctx, dst, j.filled(0, 1, 7200), Label("halo"), After(gate.Event()))
		time.Sleep(time.Second)
		rt.Trigger(bg, gate)
		time.Sleep(2 * time.Second)
		j.data[1].Hold(false)
		check(t, errors.Join(rt.Wait(bg, copied), errors.Join(j.close()...)))
		step.End()

		spans := app.spans()
		whole := onlySpan(t, spans.Under(onlySpan(t, spans, "step")), "copy",
			"rank", "2", "bytes", "7200", "label", "halo", "src", "rank 0 host", "dst", "rank 1 host", "path", "sim")
		parts := spans.Under(whole)
		wantLength(t, whole, 3*time.Second)
		wantLength(t, onlySpan(t, parts, "wait for preconditions"), time.Second)
		wantLength(t, onlySpan(t, parts, "remote"), 2*time.Second)
		source := onlySpan(t, parts, "copy source", "rank", "0", "path", "sim")
		wantLength(t, source, 2*time.Second)
		for _, stage := range []string{"wait for buffer", "staging", "wire"} {
			onlySpan(t, spans.Under(source), stage)
		}
		onlySpan(t, parts, "copy destination", "rank", "1", "bytes", "7200", "peer", "0")
	})
}

func TestThePiecesOfACopyShareItsDestinationSpan(t *testing.T) {
	app := newAppTracer()
	simulate(t, spec{ranks: 2, options: app.options()}, func(t *testing.T, j *job) {
		const size = 12 << 20
		rt := j.ranks[0]
		j.data[1].LimitReads(size / 2)
		copied := rt.Copy(bg, j.zeros(1, size), j.zeros(0, size))
		time.Sleep(300 * time.Millisecond)
		j.data[1].LimitReads(-1)
		check(t, errors.Join(rt.Wait(bg, copied), errors.Join(j.close()...)))

		wantLength(t, onlySpan(t, app.spans(), "copy destination", "bytes", strconv.Itoa(size)), 300*time.Millisecond)
	})
}

func TestTaskIsTheParentOfWhatItSubmits(t *testing.T) {
	app := newAppTracer()
	simulate(t, spec{ranks: 2, options: app.options()}, func(t *testing.T, j *job) {
		rt, dst, src := j.ranks[0], j.zeros(1, 8), j.zeros(1, 8)
		wantError(t, rt.Wait(bg, spawnFunc(bg, rt, 1, func(ctx context.Context, rt *Runtime) error {
			time.Sleep(time.Second)
			return errors.Join(rt.Wait(ctx, rt.Copy(ctx, dst, src)), errors.New("no luck"))
		})), ErrTask)
		check(t, errors.Join(j.close()...))

		spans := app.spans()
		task := onlySpan(t, spans, "task closure", "rank", "0", "task.rank", "1")
		run := onlySpan(t, spans.Under(task), "run closure", "rank", "1")
		wantLength(t, onlySpan(t, spans.Under(run), "running"), time.Second)
		wantPhrases(t, task.Failure, "no luck")
		wantPhrases(t, run.Failure, "no luck")
		onlySpan(t, spans.Under(task), "copy", "rank", "1", "path", "memcpy")
	})
}

func TestTraceOfACopyToAGPUShowsItsStages(t *testing.T) {
	app, cuda := newAppTracer(), gputest.Library(t)
	j := newJob(t, spec{ranks: 2, nodes: 2, cuda: cuda, options: app.options()})
	rt := j.ranks[0]
	check(t, rt.Wait(bg, rt.Copy(bg, j.onGPU(1, 7200), j.onGPU(0, 7200))))
	check(t, errors.Join(j.close()...))

	spans := app.spans()
	parts := spans.Under(onlySpan(t, spans, "copy", "path", "staged-tcp"))
	onlySpan(t, parts, "staging")
	if stages := spans.Under(onlySpan(t, parts, "copy destination")).Names(); !slices.Equal(stages, []string{"wire", "gpu"}) {
		t.Errorf("the destination's stages are %q", stages)
	}
}

func TestFailedCopiesFillsAndBlocksAreTraced(t *testing.T) {
	app := newAppTracer()
	simulate(t, spec{ranks: 3, options: app.options()}, func(t *testing.T, j *job) {
		rt, freed := j.ranks[0], j.zeros(1, 8)
		check(t, j.ranks[1].Free(freed))
		wantError(t, rt.Wait(bg, rt.Copy(bg, freed, j.zeros(0, 8), Label("freed"))), ErrHandle)
		check(t, rt.Wait(bg, Fill(bg, rt, j.zeros(1, 8), byte(1))))
		blocks := make([]dma.Block, 500)
		for i := range blocks {
			blocks[i] = dma.Block{Dst: i, Src: 2 * i, Count: 1}
		}
		check(t, rt.Wait(bg, rt.CopyBlocks(bg, j.zeros(2, 500), j.zeros(1, 1000), blocks, Label("blocks"))))
		check(t, errors.Join(j.close()...))

		spans := app.spans()
		labelled := func(label string) oteltest.Span {
			return onlySpan(t, spans.Where(func(s oteltest.Span) bool { return s.Tags["sluice.label"] == label }), "copy")
		}
		wantPhrases(t, labelled("freed").Failure, "freed")
		wantPhrases(t, onlySpan(t, spans.Under(labelled("freed")), "copy destination").Failure, "freed")
		onlySpan(t, spans.Under(onlySpan(t, spans, "fill")), "fill destination", "rank", "1")
		if pieces := spans.Under(labelled("blocks")); len(pieces.Values("sluice.rank")) != 3 || len(pieces) > 30 {
			t.Errorf("500 blocks have the spans %q", pieces.Names())
		}
	})
}

func TestSamplingIsBounded(t *testing.T) {
	under := func(flags trace.TraceFlags) context.Context {
		return trace.ContextWithSpanContext(bg, trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{1}, TraceFlags: flags}))
	}
	for name, c := range map[string]struct {
		ctx     context.Context
		sampler string
		want    int
	}{
		"roots": {bg, "", 100 + 10}, "sampled parent": {under(trace.FlagsSampled), "", 1000 + 100}, "unsampled parent": {under(0), "", 0},
		"always": {under(0), "always_on", 2 * 1200}, "never": {bg, "always_off", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("OTEL_TRACES_SAMPLER", c.sampler)
			app := newAppTracer()
			simulate(t, spec{ranks: 1, options: app.options()}, func(t *testing.T, j *job) {
				rt, dst, src := j.ranks[0], j.zeros(0, 8), j.zeros(0, 8)
				time.Sleep(50 * time.Millisecond)
				for range 2 {
					for range 1200 {
						check(t, rt.Wait(bg, rt.Copy(c.ctx, dst, src)))
					}
					time.Sleep(time.Second)
				}
				if got := len(app.spans().Named("copy")); got != c.want {
					t.Errorf("%d copies were traced, want %d", got, c.want)
				}
			})
		})
	}
}

func TestRankFilterLimitsTraces(t *testing.T) {
	app := newAppTracer()
	simulate(t, spec{ranks: 3, args: "-wd:diagnose 1-2", options: app.options()}, func(t *testing.T, j *job) {
		j.all(func(rt *Runtime) error {
			return rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8), Label(strconv.Itoa(rt.Rank()))))
		})
		check(t, errors.Join(j.close()...))
		// Rank 0 exports no span, but as the source it still passes each trace on to the destination.
		spans := app.spans()
		if want := []string{"1", "2"}; !slices.Equal(spans.Values("sluice.rank"), want) || !slices.Equal(spans.Values("sluice.label"), want) ||
			len(spans.Named("copy destination")) != 2 {
			t.Errorf("the spans are %+v", spans)
		}
	})
}
