package rendezvous

import (
	"sync/atomic"
	"time"
)

// abortDelay lets the launcher pass the report on first: MPICH drops the output that it has
// not read yet. It is less than a verdict leaves a rank to live.
const abortDelay = time.Second

// A lastResort has the launcher end a job in which some rank cannot end itself. Slurm
// would otherwise wait for a stopped rank until the job's time is up.
type lastResort struct {
	abort   func()
	needed  atomic.Bool
	aborted chan struct{}
}

func newLastResort(abort func()) *lastResort {
	return &lastResort{abort: abort, aborted: make(chan struct{})}
}

func (l *lastResort) verdict(stalled []int, fatal bool) {
	if fatal && len(stalled) > 0 && !l.needed.Swap(true) {
		time.AfterFunc(abortDelay, func() {
			defer close(l.aborted)
			l.abort()
		})
	}
}

// close keeps the process from ending before an abort that is due, and reports whether one was.
func (l *lastResort) close() bool {
	needed := l.needed.Load()
	if needed {
		<-l.aborted
	}
	return needed
}
