// Package telemetry exports a rank's operations as OpenTelemetry traces and metrics. It neither sets nor reads the
// SDK's globals, so several ranks can share a process with each other and with the application's own telemetry.
//
// A trace is made in these stages:
//
//  1. The requester samples an operation when it is submitted, and starts its span (tracer.go). The span's ID
//     travels with the operation.
//  2. Each rank that takes part notes its times in a ledger.Timeline.
//  3. One goroutine takes the finished timelines from a bounded queue, and makes the other spans (spans.go). Only
//     that goroutine ever waits for a provider.
//
// Stuck operations (stuck.go) and operations from a journal skip those stages (records.go). meter.go and
// connections.go have the metrics. environment.go reads the OTEL_* variables, and exporters.go builds the exporters
// that they choose.
package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/netbuf"
	"github.com/sluice/sluice/watchdog"
)

// closeTimeout is the longest that a collector can delay Close.
const closeTimeout = 1500 * time.Millisecond

// Providers come from the application. Each that is not nil is used instead of the one that OTEL_* variables describe.
type Providers struct {
	Tracer trace.TracerProvider
	Meter  metric.MeterProvider
}

// Config describes a rank.
type Config struct {
	Providers
	// Program names the service. If it is "", the first word of the command line does.
	Program string
	// Job is the same on all ranks, and different in every run.
	Job string
	// Index is the rank's position among the ranks of its host.
	Rank, Index int
	// Traced is set unless -wd:diagnose leaves the rank out.
	Traced bool

	Ledger *ledger.Ledger
	Pool   func() netbuf.Stats
	Log    *slog.Logger
}

// A Telemetry exports the traces and metrics of one rank.
type Telemetry struct {
	config Config
	// Either may be nil.
	tracer *tracer
	meter  *meter

	// Close cancels ctx, and with it every export, when it stops waiting for the background goroutines.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
	warnOnce   sync.Once
}

// Start must be called before the rank's first operation. If there is nothing to export, it returns a nil Telemetry,
// whose methods do nothing. A problem causes a warning, and never fails the job.
func Start(config Config) *Telemetry {
	t := &Telemetry{config: config}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	if config.Traced {
		t.tracer = t.startTracer()
	}
	t.meter = t.startMeter()
	if t.tracer == nil && t.meter == nil {
		t.cancel()
		return nil
	}
	return t
}

// readSignal reads the variables for "traces" or "metrics". Only rank 0 warns of a bad value, because all ranks are
// likely to have the same. A bad variable that both signals share is reported once, for traces.
func (t *Telemetry) readSignal(what string, known ...string) signal {
	s, err := readSignal(strings.ToUpper(what), known...)
	if err != nil && t.config.Rank == 0 && (what == "traces" || !s.implicit) {
		t.config.Log.Warn(fmt.Sprintf("exporting no %s: %v", what, err))
	}
	return s
}

func (t *Telemetry) resource() *resource.Resource {
	host, _ := os.Hostname()
	return rankResource(filepath.Base(cmp.Or(t.config.Program, os.Args[0])), t.config.Job, t.config.Rank, semconv.HostName(host), semconv.ProcessPID(os.Getpid()))
}

// warnExportFailed logs a warning for the first export that fails. It does nothing if err is nil.
func (t *Telemetry) warnExportFailed(what string, err error) {
	if err == nil || t.ctx.Err() != nil {
		return
	}
	t.warnOnce.Do(func() {
		t.config.Log.Warn(fmt.Sprintf("cannot export %s, and will not say so again; check the collector at OTEL_EXPORTER_OTLP_ENDPOINT, "+
			"and that its port is the one for OTEL_EXPORTER_OTLP_PROTOCOL (4318 for HTTP, the default, and 4317 for grpc); "+
			"a gRPC target without http:// gets TLS unless OTEL_EXPORTER_OTLP_INSECURE=true", what), "reason", err)
	})
}

// Verdict counts a verdict, and starts to export the operations that the verdict holds up, or all unfinished ones if
// the job is ending. It does not block. If the caller can wait, it should fail those operations only after the returned
// channel has closed.
func (t *Telemetry) Verdict(report *watchdog.Report, ending bool) <-chan struct{} {
	done := make(chan struct{})
	if t != nil && t.meter != nil {
		t.meter.countVerdict(report.Cause)
	}
	if t == nil || t.tracer == nil {
		close(done)
		return done
	}
	t.background.Go(func() {
		defer close(done)
		t.tracer.exportStuck(stuckRecords(t.config.Ledger, t.config.Rank, report, ending))
	})
	return done
}

// Flush starts to export everything that is buffered, for a process that may end without Close.
func (t *Telemetry) Flush() {
	if t != nil {
		t.startEach((*tracer).flush, (*meter).flush)
	}
}

func (t *Telemetry) startEach(forTracer func(*tracer), forMeter func(*meter)) {
	if t.tracer != nil {
		t.background.Go(func() { forTracer(t.tracer) })
	}
	if t.meter != nil {
		t.background.Go(func() { forMeter(t.meter) })
	}
}

// Close exports what is left, and gives up after closeTimeout. It must be the last call.
func (t *Telemetry) Close() {
	if t == nil {
		return
	}
	defer t.cancel()
	t.startEach((*tracer).close, (*meter).close)
	done := make(chan struct{})
	go func() {
		defer close(done)
		t.background.Wait()
	}()
	select {
	case <-done:
	case <-time.After(closeTimeout):
		t.warnExportFailed("what is left", fmt.Errorf("gave up after %v at Close", closeTimeout))
	}
}

// forceFlush flushes a provider that comes from the SDK. The API's interfaces have no such method.
func forceFlush[Provider any](ctx context.Context, provider Provider) error {
	if p, can := any(provider).(interface{ ForceFlush(context.Context) error }); can {
		return p.ForceFlush(ctx)
	}
	return nil
}
