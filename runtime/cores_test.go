package runtime

import (
	"testing"

	"github.com/sluice/sluice/internal/base/cgroup"
)

func TestEachLimitOnCoresIsDividedAmongTheRanksThatItBinds(t *testing.T) {
	pid := 0
	// bound is a process of its own on the cores from first to last.
	bound := func(machine string, first, last int, quotas ...cgroup.Quota) card {
		c := card{machine: machine, cores: cores{count: max(last-first+1, 1), quotas: quotas}}
		for cpu := first; cpu <= last; cpu++ {
			c.cores.allowed.Set(cpu)
		}
		for _, q := range quotas {
			c.cores.count = min(c.cores.count, max(q.Cores, 2)) // Go does the same.
		}
		pid++
		c.monitor.PID = pid
		return c
	}
	quota := func(group uint64, cores int) cgroup.Quota { return cgroup.Quota{Group: group, Cores: cores} }
	// Each pod's process is the first of its namespace.
	pod := func(name string, last int, q cgroup.Quota) card {
		c := bound("a", 0, last, q)
		c.monitor.PID, c.container.processes = 1, name
		return c
	}
	oneProcess := bound("a", 0, 63)
	oneProcess.cores.count = 4
	for name, c := range map[string]struct {
		cards []card
		want  coreShare
	}{
		"a core each":     {[]card{bound("a", 0, 0), bound("a", 1, 1), bound("a", 64, 64)}, coreShare{1, 1}},
		"two to a socket": {[]card{bound("a", 64, 65), bound("a", 0, 1), bound("a", 64, 65), bound("a", 0, 1)}, coreShare{2, 2}},
		"another machine": {[]card{bound("a", 0, 0), bound("b", 0, 0)}, coreShare{1, 1}},
		"unknown cores":   {[]card{bound("a", 0, 0), bound("a", 0, -1), bound("b", 0, -1)}, coreShare{2, 1}},
		"a quota for each pod": {
			[]card{pod("x", 63, quota(1, 8)), pod("y", 63, quota(2, 8)), pod("z", 63, quota(3, 8))}, coreShare{1, 8},
		},
		"more quota than the machine has cores": {
			[]card{pod("x", 7, quota(1, 8)), pod("y", 7, quota(2, 8))}, coreShare{2, 8},
		},
		"one quota for all": {
			[]card{bound("a", 0, 63, quota(1, 8)), bound("a", 0, 63, quota(1, 8))}, coreShare{2, 8},
		},
		"the job's quota is tighter than the task's": {
			[]card{bound("a", 0, 63, quota(1, 4), quota(9, 6)), bound("a", 0, 63, quota(2, 4), quota(9, 6))}, coreShare{2, 6},
		},
		"a quota of one core": {[]card{pod("x", 63, quota(1, 1))}, coreShare{1, 1}},
		"one process":         {[]card{oneProcess, oneProcess}, coreShare{2, 4}},
	} {
		if got := (roster{cards: c.cards}).coreShare(&c.cards[0]); got != c.want {
			t.Errorf("%s: the share is %+v, want %+v", name, got, c.want)
		}
	}
	if own := ownCores(); own.allowed.Count() == 0 || !own.overlap(&own) {
		t.Errorf("this process has the cores %+v", own)
	}
}
