//go:build !race

package clustertest

import (
	"testing"

	"github.com/sluice/sluice/internal/testing/ucxtest"
)

// ucxHosts returns two hosts whose firewalls allow only some ports, and the variables that make UCX use the link
// between them.
func ucxHosts(t *testing.T, install ucxtest.Install, ports string) (a, b *host, env []string) {
	a, b = newNetwork(t)
	for _, h := range []*host{a, b} {
		h.allowOnlyPorts(ports)
		// UCX ignores an interface until the kernel has detected its carrier.
		h.run("until grep -qx up /sys/class/net/eth0/operstate; do sleep 0.05; done")
	}
	return a, b, append(install.Env(), "UCX_NET_DEVICES=eth0")
}

func TestUCXBetweenHosts(t *testing.T) {
	t.Parallel()
	ucxtest.Each(t, func(t *testing.T, install ucxtest.Install) {
		a, b, env := ucxHosts(t, install, "7070-7089")
		output := startJob([]*host{a, a, b, b}, sluice(t)+"demo -ll:networks shm,ucx -ll:ports 7070-7089", env...).exits(0)
		wantDemo(t, output, 4, `\d+ mapped, \d+ ucx`)
	})
}

func TestUCXWithNoRouteFallsBack(t *testing.T) {
	t.Parallel()
	ucxtest.Each(t, func(t *testing.T, install ucxtest.Install) {
		a, b, env := ucxHosts(t, install, "1-8999, 9100-65535")
		output := startJob([]*host{a, b}, program(t, "allreduce")+"-ll:networks ucx,tcp", append(env, "UCX_TCP_PORT_RANGE=9000-9099")...).exits(0)
		wantMatches(t, output, 2, `all-reduces agree`)
		wantMatches(t, output, 1, `using a slower network.*no route to each other`)
		wantMatches(t, output, 0, `UCX  (WARN|ERROR)`)
	})
}
