package telemetry

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/watchdog"
)

// A meter exposes a rank's counters to a provider. It reads them only when the provider collects, so the data path
// never calls OpenTelemetry for a metric.
type meter struct {
	owner    *Telemetry
	provider metric.MeterProvider
	// owned equals provider if this package made it, and is nil if the application did.
	owned    *sdkmetric.MeterProvider
	verdicts metric.Int64Counter
	cleanups []func()
}

// An instrument is a metric that is read from the rank.
type instrument struct {
	name, unit, help string
	// isGauge is set if the metric is not a running total.
	isGauge bool
	read    func(observe observer)
}

type observer func(value uint64, labels ...attribute.KeyValue)

func (t *Telemetry) instruments() []instrument {
	table, pool := t.config.Ledger, t.config.Pool
	byPath := func(observe observer, count func(path uint8) uint64) {
		for path := range uint8(region.Paths) {
			if n := count(path); n > 0 {
				observe(n, keyPath.String(region.Path(path).String()))
			}
		}
	}
	return []instrument{
		{"sluice.copies.started", "{copy}", "Copies, fills and reductions whose preconditions were met", false, func(observe observer) {
			started, _, _ := table.Copies.Load()
			observe(started)
		}},
		{"sluice.copies.completed", "{copy}", "Copies that completed, by path", false, func(observe observer) {
			_, _, completed := table.Copies.Load()
			byPath(observe, func(path uint8) uint64 { return completed[path] })
		}},
		{"sluice.copies.failed", "{copy}", "Copies that failed", false, func(observe observer) { observe(table.Copies.Failed.Load()) }},
		{"sluice.copied", "By", "Bytes of the copies that completed, by path", false, func(observe observer) {
			byPath(observe, func(path uint8) uint64 { return table.Copies.Bytes[path].Load() })
		}},
		{"sluice.pool.buffers", "{buffer}", "Output buffers in the pool", true, func(observe observer) { observe(uint64(pool().Count)) }},
		{"sluice.pool.used", "{buffer}", "Output buffers that are held", true, func(observe observer) { observe(uint64(pool().InUse)) }},
		{"sluice.pool.peak", "{buffer}", "The most output buffers that were ever held", true, func(observe observer) { observe(uint64(pool().Peak)) }},
		{"sluice.pool.waits", "{wait}", "Times that a flow waited for a buffer", false, func(observe observer) { observe(pool().Waits) }},
		{"sluice.pool.reclaims", "{reclaim}", "Times that buffers were taken back from a flow", false, func(observe observer) { observe(pool().Reclaims) }},
		{"sluice.credit.stalls", "{stall}", "Times that work waited for a peer's credit", false, func(observe observer) { observe(table.CreditStalls.Load()) }},
		{"sluice.traces.dropped", "{operation}", "Sampled operations whose spans were dropped for a slow collector", false, func(observe observer) {
			if t.tracer != nil {
				observe(t.tracer.dropped.Load())
			}
		}},
	}
}

// startMeter returns nil if there are to be no metrics.
func (t *Telemetry) startMeter() *meter {
	m := &meter{owner: t, provider: t.config.Meter}
	if m.provider == nil {
		m.openProvider()
	}
	if m.provider == nil {
		return nil
	}
	t.config.Ledger.Copies.Bytes = new(ledger.ByPath)
	if err := m.register(); err != nil {
		t.config.Log.Warn("some metrics are missing", "reason", err)
	}
	return m
}

// openProvider makes the provider that the environment describes, if it describes one.
func (m *meter) openProvider() {
	t := m.owner
	s := t.readSignal("metrics", otlp, prometheus)
	var options []sdkmetric.Option
	if s.otlp {
		reader, err := t.newPushReader(s)
		t.warnExportFailed("metrics", err)
		if err == nil {
			options = append(options, sdkmetric.WithReader(reader))
		}
	}
	switch {
	case !s.prometheus:
	case NewPrometheusReader == nil:
		// Every rank runs the same program, so only rank 0 warns.
		if t.config.Rank == 0 {
			t.config.Log.Warn("cannot serve metrics to Prometheus: " + addPrometheus)
		}
	default:
		if reader, stop, err := t.newScrapedReader(); err != nil {
			t.config.Log.Warn("cannot serve metrics to Prometheus", "reason", err)
		} else {
			options = append(options, sdkmetric.WithReader(reader))
			m.cleanups = append(m.cleanups, stop)
		}
	}
	if options != nil {
		m.owned = sdkmetric.NewMeterProvider(append(options, sdkmetric.WithResource(t.resource()))...)
		m.provider = m.owned
	}
}

func (m *meter) register() (errs error) {
	meter, rank := m.provider.Meter(scope), keyRank.Int(m.owner.config.Rank)
	for _, in := range m.owner.instruments() {
		var created metric.Int64Observable
		var err error
		if unit, help := metric.WithUnit(in.unit), metric.WithDescription(in.help); in.isGauge {
			created, err = meter.Int64ObservableGauge(in.name, unit, help)
		} else {
			created, err = meter.Int64ObservableCounter(in.name, unit, help)
		}
		callback, registerErr := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
			in.read(func(value uint64, labels ...attribute.KeyValue) {
				o.ObserveInt64(created, int64(value), metric.WithAttributes(append(labels, rank)...))
			})
			return nil
		}, created)
		errs = errors.Join(errs, err, registerErr)
		if callback != nil {
			m.cleanups = append(m.cleanups, func() { _ = callback.Unregister() })
		}
	}
	var err error
	m.verdicts, err = meter.Int64Counter("sluice.verdicts", metric.WithUnit("{verdict}"), metric.WithDescription("Verdicts that the rank has received, by cause"))
	links := func() []snapshot.Link { return m.owner.config.Ledger.Snapshot().Links }
	return errors.Join(errs, err, m.registerConnections(meter, rank, links))
}

func (m *meter) countVerdict(cause watchdog.Cause) {
	m.verdicts.Add(m.owner.ctx, 1, metric.WithAttributes(keyCause.String(string(cause)), keyRank.Int(m.owner.config.Rank)))
}

func (m *meter) flush() {
	err := forceFlush(m.owner.ctx, m.provider)
	// If this package made the provider, its exporter has already warned. The only other error comes after close.
	if m.owned == nil {
		m.owner.warnExportFailed("metrics", err)
	}
}

// close gives the provider the final counts. It shuts the provider down only if this package made it.
func (m *meter) close() {
	if m.owned == nil {
		m.flush()
	} else {
		m.owner.warnExportFailed("metrics", m.owned.Shutdown(context.Background()))
	}
	for _, cleanup := range m.cleanups {
		cleanup()
	}
}
