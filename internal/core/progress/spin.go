package progress

import (
	"runtime"
	"time"
)

// maxEmptyTurns is how many times in a row an oversubscribed rank yields its core after an empty poll before it sleeps.
// A yield costs a fifth of what sleeping and being woken does. A count, unlike a time, bounds the wasted CPU however
// long other processes keep the core.
const maxEmptyTurns = 64

// An idleTimer measures how long polls have found nothing.
type idleTimer struct {
	running bool
	// since and now are by the poller's clock.
	since, now time.Duration
	// turns counts the yields of an oversubscribed rank.
	turns int
}

func (i *idleTimer) elapsed() time.Duration { return i.now - i.since }

// Spin returns how long a goroutine with nothing to do may keep its core. It needs no lock.
func (n *Node) Spin() time.Duration {
	if n.config.Oversubscribed || n.config.OneCore {
		return 0
	}
	return n.config.Spin
}

// workerNeedsCore reports whether a worker is about to run, so that polling would take its core.
func (n *Node) workerNeedsCore() bool { return n.poller.wakingWorkers > 0 && n.config.Spin > 0 }

// recordPoll updates idle with the result of a poll, and reports whether it is time to sleep.
func (n *Node) recordPoll(idle *idleTimer, busy bool, timeout time.Duration) (sleep bool) {
	switch {
	case busy:
		idle.running, idle.since, idle.turns = false, idle.now, 0
	case timeout == 0:
		return true
	case !idle.running:
		idle.now = n.poller.clock()
		idle.running, idle.since = true, idle.now
	default:
		idle.now = n.poller.clock()
	}
	if n.config.Oversubscribed {
		return idle.turns >= maxEmptyTurns
	}
	return idle.elapsed() > timeout || idle.elapsed() > yieldAfter && idle.now < n.poller.noYieldUntil
}

// flushAndYield runs between two polls. It flushes, and briefly lets other goroutines have the lock and other threads
// the core. Meanwhile it runs a job or, if assist is set, a piece of the rank's other work. It reports whether it did.
func (n *Node) flushAndYield(idle *idleTimer, assist bool) (worked bool) {
	if n.jobs.Len() > 0 {
		n.runJob()
		return true
	}
	busy := n.Busy()
	goHome := !busy && n.config.HomeCore != nil && n.poller.countTurn()
	n.FlushAndUnlock()
	if assist {
		worked = n.assist()
	}
	contended := n.contenders.Load() > 0
	if contended || n.config.OneCore && idle.running {
		runtime.Gosched()
	}
	var away time.Duration
	switch {
	case contended || worked:
	case n.config.Oversubscribed:
		if goHome {
			away = yieldAtHome(*n.config.HomeCore)
		} else if !busy {
			schedYield()
		}
		if !busy {
			idle.turns++
		}
	case idle.elapsed() > yieldAfter:
		away = yieldCore()
	}
	n.Lock()
	n.RunCompletions()
	switch {
	case away <= slowYield:
	case goHome:
		n.poller.strayUntil = n.poller.clock() + strayTime
	default:
		n.poller.recordSlowYield(idle.now, idle.now+away)
	}
	return worked
}
