package telemetry

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
)

func TestConnectionSeriesNeverGoBack(t *testing.T) {
	table := newConnectionTable()
	on := func(device string) *connectionSeries { return table.series[seriesID{"1", "out1", "tcp", device}] }
	sample := func(lane snapshot.Lane) {
		lane.Number, lane.Network = 1, "tcp"
		table.add([]snapshot.Link{{Peer: 1, Lanes: []snapshot.Lane{lane}}})
	}
	sample(snapshot.Lane{Interface: "eth0", Sent: 900, Acknowledged: 500, Busy: time.Second})
	sample(snapshot.Lane{Interface: "eth0", Sent: 900, Acknowledged: 500, Busy: time.Second, Reconnecting: true, Outages: 1})
	if s := on("eth0"); s.sent != 900 || s.rate != 500 || s.reconnections != 0 || s.states[snapshot.LaneReconnecting] != 1 || s.states[snapshot.LaneUp] != 0 {
		t.Errorf("during the outage, eth0 has %+v", s)
	}
	sample(snapshot.Lane{Interface: "eth1", Sent: 500, Acknowledged: 500, Busy: time.Second, Outages: 1, Detour: true})
	sample(snapshot.Lane{Interface: "eth1", Sent: 1000, Acknowledged: 1000, Busy: 3 * time.Second, Outages: 1, Detour: true})
	if s := on("eth0"); s.sent != 900 || s.states[snapshot.LaneReconnecting] != 0 {
		t.Errorf("after the outage, eth0 has %+v", s)
	}
	if s := on("eth1"); s.sent != 100 || s.rate != 250 || s.reconnections != 1 || s.states[snapshot.LaneOnDetour] != 1 {
		t.Errorf("after the outage, eth1 has %+v", s)
	}
}

func TestManyConnectionsMakeFewSeriesAndLoseNoBytes(t *testing.T) {
	table := newConnectionTable()
	var links []snapshot.Link
	// Peers connect from the highest down, which must not take a series away from one that has it.
	for peer := 219; peer > 0; peer-- {
		links = append([]snapshot.Link{{Peer: peer, Lanes: []snapshot.Lane{{Network: "tcp", Interface: "eth0", Sent: 1}}}}, links...)
		table.add(links)
	}
	other := table.series[seriesID{otherLabel, otherLabel, "tcp", "eth0"}]
	if len(table.series) != namedConnections+1 || other.sent != 219-namedConnections || other.states[snapshot.LaneUp] != 219-namedConnections {
		t.Errorf("%d series, and the others have %+v", len(table.series), other)
	}
}
