package runtime

import (
	goruntime "runtime"

	"golang.org/x/sys/unix"
)

// cores are those that a rank may use.
type cores struct {
	// count is how many at a time.
	count int
	// allowed says which. It is empty if that is not known.
	allowed unix.CPUSet
}

func ownCores() cores {
	c := cores{count: goruntime.GOMAXPROCS(0)}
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
