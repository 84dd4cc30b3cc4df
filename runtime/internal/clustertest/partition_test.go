//go:build !race

package clustertest

import (
	"fmt"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// A partition is a pair of commands for node2, which break the network and repair it.
type partition struct{ cut, heal string }

var partitions = map[string]partition{
	"dropped": {
		`nft 'table inet cut { chain in { type filter hook input priority 0; iifname eth0 drop; }; }'`,
		`nft delete table inet cut`,
	},
	"unplugged": {`ip link set eth0 down`, `ip link set eth0 up`},
}

// eachPartition runs a test just after each kind of partition, on a busy job with two ranks on each of two hosts.
func eachPartition(t *testing.T, flags string, test func(t *testing.T, j job, heal func())) {
	t.Parallel()
	for name, c := range partitions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needs(t, "nft")
			a, b := newNetwork(t)
			j := startJob([]*host{a, a, b, b}, program(t, "steady")+flags)
			for _, rank := range j {
				rank.await("running")
			}
			b.run(c.cut)
			test(t, j, func() { b.run(c.heal) })
		})
	}
}

func TestPartitionIsNamedOnBothSides(t *testing.T) {
	eachPartition(t, "-wd:timeout 2", func(t *testing.T, j job, _ func()) {
		const report = `^sluice watchdog: cause=peer-stalled culprit=%s$(?s:.*)cannot reach %s, the host of rank(?s:.*)` +
			`the network between ranks %s on this side and ranks %s on the other`
		wantMatch(t, j[:2].exits(70), fmt.Sprintf(report, "[23]", "node2", "0-1", "2-3"))
		wantMatch(t, j[2:].exits(70), fmt.Sprintf(report, "[01]", "node1", "2-3", "0-1"))
	})
}

func TestPartitionThatHealsLosesNothing(t *testing.T) {
	eachPartition(t, "-wd:warn 1", func(t *testing.T, j job, heal func()) {
		// This makes rank 0 open a new connection across the partition.
		fmt.Fprintln(j[0].stdin)
		j[0].await("sluice: warning: no progress")
		heal()
		j[0].await("late copy: <nil>")
		testenv.Check(t, j[0].stdin.Close())
		wantMatch(t, j.exits(0), `^sluice: cleared: `)
	})
}

func TestThrottledLinkRaisesNoAlarm(t *testing.T) {
	t.Parallel()
	needs(t, "tc")
	a, b := newNetwork(t)
	for _, h := range []*host{a, b} {
		h.run("tc qdisc add dev eth0 root tbf rate 10mbit burst 32k latency 100ms")
	}
	// Each way carries 4 MiB, which takes at least 3.4 s.
	wantMatches(t, startJob([]*host{a, a, b, b}, program(t, "bulk")+"-wd:timeout 2 -level net=error").exits(0), 0, `.`)
}
