// Package telemetry turns a rank's operations into OpenTelemetry traces and metrics.
// It sets and reads none of the SDK's globals, so that
// several ranks can share a process with each other and with the application's own.
//
// A trace comes about in these steps:
//
//  1. The requester samples an operation as it is submitted, and starts its span
//     (sample.go). The span's id travels with the operation.
//  2. Each rank that takes part notes its times in a ledger.Trail.
//  3. A goroutine takes the trails that have ended from a bounded queue, and makes the
//     other spans (tracer.go, spans.go). Only it ever waits for a provider.
//
// Stuck operations pass by all three (stuck.go), as do recorded ones (export.go).
package telemetry

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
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

// closeTimeout is the longest that a collector can hold up Close.
const closeTimeout = 1500 * time.Millisecond

// Providers are an application's own. Each that is not nil replaces the one that the
// environment describes.
type Providers struct {
	Tracer trace.TracerProvider
	Meter  metric.MeterProvider
}

// Config describes a rank.
type Config struct {
	Providers
	// Job is the same on all ranks, and different in every run.
	Job string
	// Index is the rank's place among those of its machine.
	Rank, Index int
	// Traced is set unless the rank filter leaves the rank out.
	Traced bool

	Ledger   *ledger.Ledger
	Pool     func() netbuf.Stats
	PathName func(code uint8) string
	Log      *slog.Logger
}

// A Telemetry is the traces and metrics of one rank.
type Telemetry struct {
	config Config
	// Either may be nil.
	tracer *tracer
	meter  *meter

	// ctx ends, and every export with it, when Close is done waiting for errands.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
	warnOnce   sync.Once
}

// Start attaches to a ledger that has had no operation yet. With nothing to export it
// returns nil, whose methods do nothing. Trouble costs a warning, never the job.
func Start(config Config) *Telemetry {
	t := &Telemetry{config: config}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	if config.Traced {
		t.tracer = t.startTracer()
	}
	if t.meter = t.startMeter(); t.tracer == nil && t.meter == nil {
		t.cancel()
		return nil
	}
	return t
}

// readSignal has rank 0 complain of the variables, which all ranks are likely to share.
func (t *Telemetry) readSignal(name, what string, known ...string) signal {
	s, err := readSignal(name, known...)
	if err != nil && t.config.Rank == 0 && (what == "traces" || !s.implicit) {
		t.config.Log.Warn(fmt.Sprintf("exporting no %s: %v", what, err))
	}
	return s
}

func (t *Telemetry) resource() *resource.Resource {
	host, _ := os.Hostname()
	return rankResource(filepath.Base(os.Args[0]), t.config.Job, t.config.Rank, semconv.HostName(host), semconv.ProcessPID(os.Getpid()))
}

// lost warns of the first export that fails.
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

// Verdict counts one, and exports the operations that it finds stuck: all, if the job is
// ending. It does not block. The verdict should not fail them before the channel is
// closed, if it can wait.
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

// Flush begins to export all that there is, for a process that may end without Close.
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

// Close exports what is left, or gives up on it. It comes after every other call.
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

// forceFlush flushes a provider of the SDK's. The API has no word for that.
func forceFlush[Provider any](ctx context.Context, provider Provider) error {
	if p, can := any(provider).(interface{ ForceFlush(context.Context) error }); can {
		return p.ForceFlush(ctx)
	}
	return nil
}
