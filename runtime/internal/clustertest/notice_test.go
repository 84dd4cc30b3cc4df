//go:build !race

package clustertest

import (
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func (j *exactJob) awaitPrinted(text string) {
	j.t.Helper()
	j.stepUntil("rank 0 prints "+text, func() bool { return strings.Contains(j.job[0].String(), text) })
}

func TestSlowInterfaceDrawsOneWarning(t *testing.T) {
	t.Parallel()
	needs(t, "tc")
	a, b := newDoubleNetwork(t)
	for _, h := range []*host{a, b} {
		h.run("tc qdisc add dev eth1 root tbf rate 10mbit burst 16k latency 100ms")
	}
	j := startExactJob(t, []*host{a, b}, program(t, "exact"))
	j.awaitPrinted("sluice: warning:")
	j.finish()
	wantMatches(t, j.job[0].String()+j.job[1].String(), 1, `^sluice: `)
	wantMatch(t, j.job[0].String(), `rank [01]'s connection to rank [01] over eth1 \(10\.8\.0\.[12]:\d+ to 10\.8\.0\.[12]:\d+\) carries .* the one over eth0`)
}

// movedConnections counts the main connection, two bulk connections each way, and each watchdog's two connections.
const movedConnections = 1 + 2*2 + 2*2

func TestWatchdogOutlivesTheInterfaceOfStartUp(t *testing.T) {
	t.Parallel()
	needs(t, "ss")
	a, b := newDoubleNetwork(t)
	j := startExactJob(t, []*host{a, b}, program(t, "exact"))
	j.awaitTraffic(a, "eth0", "eth1")
	b.run("ip link set eth0 down")
	j.awaitPrinted("over another path: eth1")
	j.stepUntil("the watchdogs have left eth0", func() bool {
		return a.number("ss --tcp --numeric --no-header state established dst 10.8.0.2 | wc -l") >= movedConnections
	})
	// Without a launcher, only the watchdog's connections can prove this death, and only if they have moved.
	testenv.Check(t, syscall.Kill(-j.job[1].cmd.Process.Pid, syscall.SIGKILL))
	output := j.job[0].exits(70)
	wantMatch(t, output, `^sluice watchdog: cause=peer-lost culprit=1$`)
	wantMatches(t, output, 0, `peer-stalled`)
}
