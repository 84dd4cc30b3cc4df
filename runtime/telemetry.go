package runtime

import (
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/observe/telemetry"
	"github.com/sluice/sluice/watchdog"
)

// TracerProvider sends the rank's spans to a provider of the application's, in place of
// the one that the OTEL_* variables describe. Shut it down after Close.
// docs/observability.md describes the spans, and which operations get them.
func TracerProvider(provider trace.TracerProvider) Option {
	return infallible(func(o *options) { o.providers.Tracer = provider })
}

// MeterProvider is [TracerProvider] for metrics. Close flushes the provider, and then takes
// the rank's counts out of it.
func MeterProvider(provider metric.MeterProvider) Option {
	return infallible(func(o *options) { o.providers.Meter = provider })
}

// startTelemetry takes the rank's place among those of its machine.
func (b *builder) startTelemetry(book *ledger.Ledger, job string, index int) {
	rt := b.Runtime
	rt.telemetry = telemetry.Start(telemetry.Config{
		Providers: b.providers, Job: job, Rank: rt.Rank(), Index: index, Traced: b.settings.Diagnoses(rt.Rank()),
		Ledger: book, Pool: rt.pool.Stats, PathName: rt.engine.PathName, Log: rt.logs.Logger(flags.LogRuntime),
	})
}

func (rt *Runtime) witness(report *watchdog.Report, ending bool) <-chan struct{} {
	return rt.telemetry.Verdict(report, ending)
}

// rule then sends off the spans of what it has failed, since the process may end
// without Close.
func (rt *Runtime) rule(report *watchdog.Report, ending bool) {
	rt.core.ApplyVerdict(report, ending)
	rt.telemetry.Flush()
}
