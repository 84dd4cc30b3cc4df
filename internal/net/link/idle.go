package link

import (
	goruntime "runtime"
	"time"
)

// lingerPolls bounds the time for which a poller that finds nothing keeps the lock.
const lingerPolls = 32

// An idleness measures how long polling has found nothing.
type idleness struct {
	begun bool
	// since and now are by Node.clock.
	since, now time.Duration
	// turns counts those that a crowded rank has passed.
	turns int
}

func (i *idleness) lasted() time.Duration { return i.now - i.since }

func (n *Node) clock() time.Duration { return time.Since(n.driver.epoch) }

// tired takes the result of a poll, and reports whether it is time to sleep.
func (n *Node) tired(i *idleness, patience time.Duration, busy bool) bool {
	switch {
	case busy:
		i.begun, i.since, i.turns = false, i.now, 0
	case patience == 0:
		return true
	case !i.begun:
		i.now = n.clock()
		i.begun, i.since = true, i.now
	default:
		i.now = n.clock()
	}
	if n.config.Oversubscribed {
		return i.turns >= crowdTurns
	}
	return i.lasted() > patience || i.lasted() > yieldTime && i.now < n.driver.shyUntil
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
	busy := n.busy()
	n.FlushAndUnlock()
	worked, away := assist && n.assist(), time.Duration(0)
	wanted := n.wanted.Load() > 0
	if wanted || n.config.OneCore && idle.begun {
		goruntime.Gosched()
	}
	switch {
	case wanted || worked:
	case n.config.Oversubscribed:
		if !busy {
			idle.passTurn()
		}
	case idle.lasted() > yieldTime:
		away = yieldCore()
	}
	n.Lock()
	if away > hogTime {
		n.driver.metHog(idle.now, idle.now+away)
	}
	return worked
}
