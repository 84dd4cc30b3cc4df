package telemetry

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sluice/sluice/internal/base/snapshot"
)

// namedConnections is how many of a rank's connections get series of their own. The number of connections grows with
// the square of a job's size, so the later ones are added up by interface, with otherLabel for their peer and name.
const (
	namedConnections = 32
	otherLabel       = "other"
)

const (
	keyConnection = attribute.Key("sluice.connection")
	keyNetwork    = attribute.Key("sluice.network")
	keyInterface  = attribute.Key("sluice.interface")
	keyState      = attribute.Key("sluice.state")
)

// A connectionTable turns samples of a rank's lanes into series that never go back. A lane's own counts may, and a lane
// may move to another interface. So each sample adds what is new to the series that the lane belongs to now.
type connectionTable struct {
	// Several readers may collect at once.
	mu     sync.Mutex
	lanes  map[laneID]*laneTotals
	series map[seriesID]*connectionSeries
}

type laneID struct {
	peer   int
	number snapshot.LaneNumber
}

// laneTotals holds the highest counts that a lane has shown.
type laneTotals struct {
	named                                       bool
	sent, received, reconnections, acknowledged uint64
	busy                                        time.Duration
}

type seriesID struct{ peer, name, network, device string }

type connectionSeries struct {
	sent, received, reconnections uint64
	// rate is in bytes for each second of being busy, in the latest sample that showed any. It is 0 before that.
	rate float64
	// These cover only the latest sample, except that a state stays in the map once it has been seen.
	states       map[snapshot.LaneState]int64
	acknowledged uint64
	busy         time.Duration
}

func newConnectionTable() *connectionTable {
	return &connectionTable{lanes: map[laneID]*laneTotals{}, series: map[seriesID]*connectionSeries{}}
}

// advance raises a total to count, and returns by how much.
func advance[T uint64 | time.Duration](total *T, count T) T {
	grown := max(*total, count) - *total
	*total += grown
	return grown
}

func (t *connectionTable) add(links []snapshot.Link) {
	for _, s := range t.series {
		s.acknowledged, s.busy = 0, 0
		for state := range s.states {
			s.states[state] = 0
		}
	}
	for _, link := range links {
		for _, lane := range link.Lanes {
			totals, s := t.find(link.Peer, lane)
			s.states[link.StateOf(lane)]++
			s.sent += advance(&totals.sent, lane.Sent)
			s.received += advance(&totals.received, lane.Received)
			s.reconnections += advance(&totals.reconnections, uint64(lane.Reconnections()))
			s.acknowledged += advance(&totals.acknowledged, lane.Acknowledged)
			s.busy += advance(&totals.busy, lane.Busy)
		}
	}
	for _, s := range t.series {
		if s.busy > 0 {
			s.rate = float64(s.acknowledged) / s.busy.Seconds()
		}
	}
}

func (t *connectionTable) find(peer int, lane snapshot.Lane) (*laneTotals, *connectionSeries) {
	totals := t.lanes[laneID{peer, lane.Number}]
	if totals == nil {
		totals = &laneTotals{named: len(t.lanes) < namedConnections}
		t.lanes[laneID{peer, lane.Number}] = totals
	}
	id := seriesID{peer: otherLabel, name: otherLabel, network: lane.Network, device: lane.Interface}
	if totals.named {
		id.peer, id.name = strconv.Itoa(peer), lane.Number.String()
	}
	if t.series[id] == nil {
		t.series[id] = &connectionSeries{states: map[snapshot.LaneState]int64{}}
	}
	return totals, t.series[id]
}

// registerConnections adds the metrics of the connections that links returns.
func (m *meter) registerConnections(meter metric.Meter, rank attribute.KeyValue, links func() []snapshot.Link) error {
	var errs error
	counter := func(name, unit, help string) metric.Int64Observable {
		created, err := meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(help))
		errs = errors.Join(errs, err)
		return created
	}
	gauge := func(name, unit, help string) metric.Int64Observable {
		created, err := meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(help))
		errs = errors.Join(errs, err)
		return created
	}
	var (
		states        = gauge("sluice.connections", "{connection}", "Connections to other ranks, by state")
		sent          = counter("sluice.connection.sent", "By", "Bytes sent on a connection, without those that were sent again")
		received      = counter("sluice.connection.received", "By", "Bytes received on a connection")
		reconnections = counter("sluice.connection.reconnections", "{reconnection}", "Times that a connection was lost and made again")
		rate          = gauge("sluice.connection.rate", "By/s", "The rate at which a bulk connection last carried copies, while it had any")
	)
	table := newConnectionTable()
	callback, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		table.mu.Lock()
		defer table.mu.Unlock()
		table.add(links())
		for id, s := range table.series {
			labels := []attribute.KeyValue{
				rank, keyPeer.String(id.peer), keyConnection.String(id.name), keyNetwork.String(id.network), keyInterface.String(id.device),
			}
			labelled := metric.WithAttributes(labels...)
			o.ObserveInt64(sent, int64(s.sent), labelled)
			o.ObserveInt64(received, int64(s.received), labelled)
			o.ObserveInt64(reconnections, int64(s.reconnections), labelled)
			if s.rate > 0 {
				o.ObserveInt64(rate, int64(s.rate), labelled)
			}
			for state, n := range s.states {
				o.ObserveInt64(states, n, metric.WithAttributes(append(slices.Clip(labels), keyState.String(string(state)))...))
			}
		}
		return nil
	}, states, sent, received, reconnections, rate)
	if callback != nil {
		m.cleanups = append(m.cleanups, func() { _ = callback.Unregister() })
	}
	return errors.Join(errs, err)
}
