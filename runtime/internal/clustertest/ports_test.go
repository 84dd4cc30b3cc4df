//go:build !race

package clustertest

import (
	"fmt"
	"testing"
)

// allowOnlyPorts makes a host drop connections from other hosts to all but the given ports.
func (h *host) allowOnlyPorts(ports string) {
	h.t.Helper()
	needs(h.t, "nft")
	h.run(fmt.Sprintf(`nft 'table inet f { chain in { type filter hook input priority 0; iifname eth0 tcp flags & (syn|ack) == syn tcp dport != { %s } drop; }; }'`, ports))
}

func TestPortRange(t *testing.T) {
	t.Parallel()
	a, b := newNetwork(t)
	a.allowOnlyPorts("7070-7074")
	b.allowOnlyPorts("7070-7074")
	// The range starts at the port of SLUICE_ROOT, and has just enough other ports for two ranks.
	const flags = "-ll:ports 7070-7074"
	wantMatches(t, startJob([]*host{a, b, a, b}, program(t, "allreduce")+flags).exits(0), 4, `all-reduces agree`)

	// A plain srun has no SLUICE_ROOT. Its variables are enough here.
	var step job
	for rank, h := range []*host{a, b} {
		step = append(step, h.start(program(t, "allreduce")+flags,
			token, fmt.Sprint("SLURM_PROCID=", rank), "SLURM_STEP_NUM_TASKS=2", "SLURM_STEP_NODELIST=node[1-2]"))
	}
	wantMatches(t, step.exits(0), 2, `all-reduces agree`)

	output := a.start(sluice(t) + "run -n 3 -- " + program(t, "allreduce") + flags).exits(1)
	wantMatch(t, output, `no port of -ll:ports 7070-7074 is free on 127.0.0.1; widen the range`)
}

func TestPortRangeUnderALauncher(t *testing.T) {
	t.Parallel()
	needs(t, "mpiexec.hydra", "ss")
	a, _ := newNetwork(t)
	// Rank 1 never calls Init, so that rank 0 keeps listening for it.
	p := a.start(`mpiexec.hydra -launcher fork -n 1 ` + program(t, "allreduce") + `-ll:ports 7000-7099 -wd:warn 10ms : -n 1 sleep 1000`)
	p.await("waiting for every rank to call Init")
	listening := a.run("ss -Htlnp | grep -v hydra")
	wantMatches(t, listening, 3, `^LISTEN`)
	wantMatches(t, listening, 3, ` 10\.7\.0\.1:700[012] `)
}
