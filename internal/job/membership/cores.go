package membership

import (
	"cmp"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/cgroup"
)

// Cores holds the limits on the cores that a rank may use. Other ranks may be under the same limits.
type Cores struct {
	// Count is GOMAXPROCS, which the ranks of one process share.
	Count int
	// allowed is the affinity mask. It is empty if that is not known.
	allowed unix.CPUSet
	quotas  []cgroup.Quota
}

// OwnCores returns the limits of this process.
func OwnCores() Cores {
	c := Cores{Count: runtime.GOMAXPROCS(0), quotas: cgroup.Quotas("/")}
	if err := unix.SchedGetaffinity(unix.Getpid(), &c.allowed); err != nil {
		c.allowed.Zero()
	}
	return c
}

// overlap reports whether two ranks of a host may run on the same core.
func (c *Cores) overlap(other *Cores) bool {
	for i := range c.allowed {
		if c.allowed[i]&other.allowed[i] != 0 {
			return true
		}
	}
	return c.allowed == unix.CPUSet{} || other.allowed == unix.CPUSet{}
}

// A CoreShare is a number of cores, and the number of ranks that share them.
type CoreShare struct{ Ranks, Cores int }

// Oversubscribed reports whether there are more ranks than cores.
func (s CoreShare) Oversubscribed() bool { return s.Ranks > s.Cores }

// CoreShare returns the tightest of a rank's limits. Each limit is divided only among the ranks that are under it. For
// example, the containers of one host share its cores, but each has its own quota.
func (t Table) CoreShare(rank int) CoreShare {
	of := &t.Members[rank]
	tightest := CoreShare{Ranks: 0, Cores: 1}
	consider := func(cores int, appliesTo func(*Member) bool) {
		ranks := 0
		for other := range t.Members {
			if m := &t.Members[other]; m.BootID == of.BootID && appliesTo(m) {
				ranks++
			}
		}
		if ranks*tightest.Cores > tightest.Ranks*cores {
			tightest = CoreShare{ranks, cores}
		}
	}
	consider(of.Cores.Count, func(m *Member) bool {
		return m.Contact.PID == of.Contact.PID && m.Container.Processes == of.Container.Processes
	})
	consider(cmp.Or(of.Cores.allowed.Count(), of.Cores.Count), func(m *Member) bool { return m.Cores.overlap(&of.Cores) })
	for _, quota := range of.Cores.quotas {
		consider(quota.Cores, func(m *Member) bool { return slices.Contains(m.Cores.quotas, quota) })
	}
	return tightest
}

// HomeCore returns this rank's core if the ranks that have its affinity were dealt out among those cores. It returns nil
// unless they outnumber the cores. Each job starts at a different core.
func (t Table) HomeCore() *int {
	own := t.Own()
	ranks, before, cores := 0, 0, own.Cores.allowed.Count()
	for rank := range t.Members {
		if m := &t.Members[rank]; m.BootID == own.BootID && m.Cores.allowed == own.Cores.allowed {
			ranks++
			if rank < t.Rank {
				before++
			}
		}
	}
	if cores < 2 || ranks <= cores {
		return nil
	}
	skip := (before + int(t.Members[0].Incarnation)) % cores
	for core := 0; ; core++ {
		if own.Cores.allowed.IsSet(core) {
			if skip == 0 {
				return &core
			}
			skip--
		}
	}
}
