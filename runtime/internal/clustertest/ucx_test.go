//go:build !race

package clustertest

import (
	"testing"

	"github.com/sluice/sluice/internal/transport/ucxtest"
)

func TestUCXBetweenHosts(t *testing.T) {
	t.Parallel()
	ucxtest.Each(t, func(t *testing.T, install ucxtest.Install) {
		a, b := newNetwork(t)
		// UCX passes over an interface until the kernel has noticed its carrier.
		for _, h := range []*host{a, b} {
			h.run("until grep -qx up /sys/class/net/eth0/operstate; do sleep 0.05; done")
		}
		env := append(install.Env(), "UCX_NET_DEVICES=eth0")
		wantDemo(t, startJob([]*host{a, a, b, b}, sluice(t)+"demo -ll:networks shm,ucx", env...).exits(0), 4, `\d+ mapped, \d+ ucx`)
	})
}
