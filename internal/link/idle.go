package link

import (
	goruntime "runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// lingerPolls bounds the time for which a poller that finds nothing keeps the lock.
	lingerPolls = 32
	// yieldTime is how long a poller finds nothing before it offers its core to other
	// threads. The kernel may have put the rank that it waits for on the same one.
	yieldTime = 20 * time.Microsecond
)

// An idleness measures how long polling has found nothing.
type idleness struct {
	begun  bool
	since  time.Time
	lasted time.Duration
}

func (i *idleness) exceeds(limit time.Duration, busy bool) bool {
	switch {
	case busy:
		i.begun, i.lasted = false, 0
	case limit == 0:
		return true
	case !i.begun:
		i.begun, i.since = true, time.Now()
	default:
		i.lasted = time.Since(i.since)
	}
	return i.lasted > limit
}

// linger asks the transports, over and over, until they have news or somebody wants the
// lock. It notices a frame sooner than whole polls do, which have more to look at.
func (n *Node) linger() {
	for range lingerPolls {
		if n.active.Len() > 0 || n.wanted.Load() > 0 || n.handoffs.pending.Load() {
			return
		}
		for _, t := range n.config.Transports {
			t.Poll(n.ready)
		}
	}
}

// breathe lets others have the lock between two polls, and reports whether it found
// other work to do meanwhile.
func (n *Node) breathe(idle *idleness, assist bool) bool {
	n.Unlock()
	worked := assist && n.assist()
	switch {
	case n.wanted.Load() > 0:
		goruntime.Gosched()
	case !worked && idle.lasted > yieldTime:
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	n.Lock()
	return worked
}
