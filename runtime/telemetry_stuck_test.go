package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/sluice/sluice/internal/testing/oteltest"
	"github.com/sluice/sluice/watchdog"
)

func TestOldestStuckCopiesPassAnApplicationsSampler(t *testing.T) {
	app := newAppTracer(sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.NeverSample())))
	simulate(t, spec{ranks: 3, args: "-wd:timeout 20", options: app.options(), adjust: victim(1)}, func(t *testing.T, j *job) {
		defer j.abandon()
		check(t, errors.Join(j.allToAll(8, false)...))
		rt, dst, src := j.ranks[0], j.zeros(1, 8), j.zeros(0, 8)
		j.hold(1, true)
		var last Event
		for i := range 500 {
			last = rt.Copy(bg, dst, src, Label(fmt.Sprintf("%03d", i)))
			time.Sleep(time.Millisecond)
		}
		// The spans are exported before the application gets the error.
		report := verdictOf(t, rt.Wait(bg, last), watchdog.PeerStalled)
		stuck := app.spans().Named("stuck copy")
		if labels := stuck.Values("sluice.label"); len(stuck) != 100 || labels[0] != "000" || labels[99] != "099" {
			t.Fatalf("%d spans have the labels %q", len(stuck), labels)
		}
		oldest := onlySpan(t, stuck.Where(func(s oteltest.Span) bool { return s.Trace == report.Stuck[0].TraceID }), "stuck copy",
			"label", "000", "cause", "peer-stalled", "culprits", "[1]", "advice", report.Advice[0], "wait", "link", "peer", "1")
		wantPhrases(t, report.String(), "trace "+oldest.Trace)
		if oldest.Length < 20*time.Second || oldest.Failure != "peer-stalled: rank 1" {
			t.Errorf("the oldest is %+v", oldest)
		}
	})
}

func TestOnlyOperationsThatAVerdictFailsGetStuckSpans(t *testing.T) {
	app := newAppTracer()
	simulate(t, spec{ranks: 4, args: "-wd:action error", options: app.options(), adjust: victim(1)}, func(t *testing.T, j *job) {
		defer j.abandon()
		check(t, errors.Join(j.allToAll(8, false)...))
		rt := j.ranks[2]
		rt.Copy(bg, j.zeros(3, 8), j.zeros(0, 8), Label("bystander"), After(rt.NewUserEvent("never").Event()))
		j.data[1].Hold(true)
		copied := rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8), Label("victim"))
		time.Sleep(time.Second)
		j.kill(1)
		verdictOf(t, rt.Wait(bg, copied), watchdog.PeerLost)
		time.Sleep(time.Second)

		spans := app.spans()
		failed := onlySpan(t, spans.Where(func(s oteltest.Span) bool { return s.Failure != "" }), "copy", "label", "victim")
		if stuck := spans.Named("stuck copy"); len(stuck) != 2 || !slices.Equal(spans.Under(failed).Named("stuck copy").Values("sluice.rank"), []string{"0", "2"}) {
			t.Errorf("want the victim's span on its source and its requester, got %+v", stuck)
		}
	})
}

func TestEveryTraceInAReportIsExported(t *testing.T) {
	app := newAppTracer()
	simulate(t, spec{ranks: 2, args: "-wd:action error", options: app.options()}, func(t *testing.T, j *job) {
		defer j.abandon()
		var gates [2]UserEvent
		for rank, rt := range j.ranks {
			gates[rank] = rt.NewUserEvent(strconv.Itoa(rank))
		}
		for rank, rt := range j.ranks {
			rt.Trigger(bg, gates[rank], After(gates[1-rank].Event()))
		}
		report := verdictOf(t, j.ranks[0].Wait(bg, gates[0].Event()), watchdog.Deadlock)
		time.Sleep(time.Second)
		for _, op := range slices.Concat(report.Stuck, report.Cycle) {
			if !slices.ContainsFunc(app.spans(), func(s oteltest.Span) bool { return s.Trace == op.TraceID && s.Tags["sluice.cause"] == "deadlock" }) {
				t.Errorf("no span has the trace of %v", op)
			}
		}
	})
}

// A slowTracer takes longer to flush than a verdict waits for it.
type slowTracer struct{ appTracer }

func (slowTracer) ForceFlush(ctx context.Context) error {
	select {
	case <-time.After(time.Second):
	case <-ctx.Done():
	}
	return nil
}

func TestVerdictThatWaitsForItsSpansIsGivenOnce(t *testing.T) {
	slow := []Option{TracerProvider(slowTracer{newAppTracer()})}
	simulate(t, spec{ranks: 3, args: "-gex:reclaim 0 -gex:obcount 1 -wd:action error", options: slow}, func(t *testing.T, j *job) {
		defer j.abandon()
		rt, src := j.ranks[0], j.zeros(0, 8)
		verdictOf(t, rt.Wait(bg, rt.Copy(bg, j.zeros(2, 8), src, After(rt.Copy(bg, j.zeros(1, 8), src)))), watchdog.OBCount)
		time.Sleep(5 * time.Second)
		wantOneReport(t, j, "sluice watchdog: cause=obcount culprit=0")
	})
}
