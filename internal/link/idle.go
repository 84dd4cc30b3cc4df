package link

import (
	goruntime "runtime"
	"time"
)

// lingerPolls bounds the time for which a poller that finds nothing keeps the lock.
const lingerPolls = 32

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

// now is the time when it was last measured.
func (i *idleness) now() time.Time { return i.since.Add(i.lasted) }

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
	yields := idle.lasted > yieldTime && idle.now().After(n.driver.sulksUntil)
	n.Unlock()
	worked, away := assist && n.assist(), time.Duration(0)
	switch {
	case n.wanted.Load() > 0:
		goruntime.Gosched()
	case yields && !worked:
		away = yieldCore()
	}
	if n.Lock(); away > hogTime {
		n.driver.sulksUntil = idle.now().Add(sulkTime)
	}
	return worked
}
