package runtime

import (
	"cmp"
	goruntime "runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/cgroup"
)

// cores are the limits on the cores that a rank may use. It shares each with other ranks.
type cores struct {
	// count is GOMAXPROCS, which the ranks of one process share.
	count int
	// allowed is the affinity mask. It is empty if that is not known.
	allowed unix.CPUSet
	quotas  []cgroup.Quota
}

func ownCores() cores {
	c := cores{count: goruntime.GOMAXPROCS(0), quotas: cgroup.Quotas("/")}
	if unix.SchedGetaffinity(unix.Getpid(), &c.allowed) != nil {
		c.allowed.Zero()
	}
	return c
}

// overlap reports whether two ranks of a machine may run on the same core.
func (c *cores) overlap(other *cores) bool {
	for i := range c.allowed {
		if c.allowed[i]&other.allowed[i] != 0 {
			return true
		}
	}
	return c.allowed == unix.CPUSet{} || other.allowed == unix.CPUSet{}
}

// A coreShare says that so many ranks have so many cores between them.
type coreShare struct{ ranks, cores int }

func (s coreShare) oversubscribed() bool { return s.ranks > s.cores }

// coreShare returns the tightest of a rank's limits. Each is divided only among the ranks that it
// binds: pods of one machine share its cores, but each has its own quota.
func (r roster) coreShare(of *card) coreShare {
	tightest := coreShare{ranks: 0, cores: 1}
	consider := func(cores int, binds func(*card) bool) {
		ranks := 0
		for rank := range r.cards {
			if c := &r.cards[rank]; c.machine == of.machine && binds(c) {
				ranks++
			}
		}
		if ranks*tightest.cores > tightest.ranks*cores {
			tightest = coreShare{ranks, cores}
		}
	}
	consider(of.cores.count, func(c *card) bool {
		return c.monitor.PID == of.monitor.PID && c.container.processes == of.container.processes
	})
	consider(cmp.Or(of.cores.allowed.Count(), of.cores.count), func(c *card) bool { return c.cores.overlap(&of.cores) })
	for _, quota := range of.cores.quotas {
		consider(quota.Cores, func(c *card) bool { return slices.Contains(c.cores.quotas, quota) })
	}
	return tightest
}
