package membership

import (
	"testing"

	"github.com/sluice/sluice/internal/base/cgroup"
)

func TestEachLimitOnCoresIsDividedAmongTheRanksThatItBinds(t *testing.T) {
	pid := 0
	// bound is a process of its own on the cores from first to last.
	bound := func(host string, first, last int, quotas ...cgroup.Quota) Member {
		c := Member{BootID: host, Cores: Cores{Count: max(last-first+1, 1), quotas: quotas}}
		for cpu := first; cpu <= last; cpu++ {
			c.Cores.allowed.Set(cpu)
		}
		for _, q := range quotas {
			c.Cores.Count = min(c.Cores.Count, max(q.Cores, 2)) // Go does the same.
		}
		pid++
		c.Contact.PID = pid
		return c
	}
	quota := func(group uint64, cores int) cgroup.Quota { return cgroup.Quota{Group: group, Cores: cores} }
	// Each pod's process is the first of its namespace.
	pod := func(name string, last int, q cgroup.Quota) Member {
		c := bound("a", 0, last, q)
		c.Contact.PID, c.Container.Processes = 1, name
		return c
	}
	oneProcess := bound("a", 0, 63)
	oneProcess.Cores.Count = 4
	for name, c := range map[string]struct {
		members []Member
		want    CoreShare
	}{
		"a core each":     {[]Member{bound("a", 0, 0), bound("a", 1, 1), bound("a", 64, 64)}, CoreShare{1, 1}},
		"two to a socket": {[]Member{bound("a", 64, 65), bound("a", 0, 1), bound("a", 64, 65), bound("a", 0, 1)}, CoreShare{2, 2}},
		"another host":    {[]Member{bound("a", 0, 0), bound("b", 0, 0)}, CoreShare{1, 1}},
		"unknown cores":   {[]Member{bound("a", 0, 0), bound("a", 0, -1), bound("b", 0, -1)}, CoreShare{2, 1}},
		"a quota for each pod": {
			[]Member{pod("x", 63, quota(1, 8)), pod("y", 63, quota(2, 8)), pod("z", 63, quota(3, 8))}, CoreShare{1, 8},
		},
		"more quota than the host has cores": {
			[]Member{pod("x", 7, quota(1, 8)), pod("y", 7, quota(2, 8))}, CoreShare{2, 8},
		},
		"one quota for all": {
			[]Member{bound("a", 0, 63, quota(1, 8)), bound("a", 0, 63, quota(1, 8))}, CoreShare{2, 8},
		},
		"the job's quota is tighter than the task's": {
			[]Member{bound("a", 0, 63, quota(1, 4), quota(9, 6)), bound("a", 0, 63, quota(2, 4), quota(9, 6))}, CoreShare{2, 6},
		},
		"a quota of one core": {[]Member{pod("x", 63, quota(1, 1))}, CoreShare{1, 1}},
		"one process":         {[]Member{oneProcess, oneProcess}, CoreShare{2, 4}},
	} {
		if got := (Table{Members: c.members}).CoreShare(0); got != c.want {
			t.Errorf("%s: the share is %+v, want %+v", name, got, c.want)
		}
	}
	if own := OwnCores(); own.allowed.Count() == 0 || !own.overlap(&own) {
		t.Errorf("this process has the cores %+v", own)
	}
}

func TestHomeCoresAreDealtOutOnlyToRanksThatOutnumberThem(t *testing.T) {
	on := func(host string, cores ...int) Member {
		m := Member{BootID: host, Incarnation: 1}
		for _, core := range cores {
			m.Cores.allowed.Set(core)
		}
		return m
	}
	shared := on("a", 3, 70)
	members := []Member{shared, on("b", 3, 70), shared, on("a", 5), on("a", 5), shared, on("b", 3, 70), on("c")}
	for rank, want := range []int{70, -1, 3, -1, -1, 70, -1, -1} {
		got := -1
		if home := (Table{members, rank}).HomeCore(); home != nil {
			got = *home
		}
		if got != want {
			t.Errorf("rank %d has the home core %d, want %d", rank, got, want)
		}
	}
}
