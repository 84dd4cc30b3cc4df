package progress

import (
	"sync"
	"time"
)

// flushDelay is the longest that queued output or unread input waits while the application neither waits nor polls.
const flushDelay = 500 * time.Microsecond

// poller is the state of the background goroutine that polls when no waiter does.
//
// A waiter that polls for itself saves two thread wake-ups per message. While waiters keep doing that, the poller
// sleeps on its timer, and traffic wakes no thread. Otherwise it arms the transports, so that any traffic rings
// Node.bell, and sleeps until that rings.
type poller struct {
	// goroutine ends when the links close.
	goroutine sync.WaitGroup
	timer     *time.Timer
	// epoch is the zero of the times below.
	epoch time.Time
	// armed is set while the poller sleeps and only the bell would wake it.
	armed bool
	// waiterSpins is set while a waiter polls. waiterSpun is set if one has polled lately, or is likely to poll soon.
	waiterSpins, waiterSpun bool
	// sleepingWaiters counts the waiters that rely on another goroutine to poll.
	sleepingWaiters int
	// wakingWorkers counts the task workers that have been woken or started, and have not run yet.
	wakingWorkers int
	// postponedAt is when postpone last reset the timer.
	postponedAt time.Duration
	// lastSlowYield is when a slow yield last ended. No goroutine yields before noYieldUntil.
	lastSlowYield, noYieldUntil time.Duration
	// turns counts the yields of an oversubscribed rank, which does not return to its home core before strayUntil.
	turns      uint
	strayUntil time.Duration
	// movedMuch is set if the rank has made a large write since its last yield.
	movedMuch bool
}

func (p *poller) clock() time.Duration { return time.Since(p.epoch) }

// wakeSoon makes sure that a poll happens within flushDelay.
func (p *poller) wakeSoon() {
	if p.armed {
		p.armed = false
		p.timer.Reset(flushDelay)
	}
}

// WakePoller wakes the poller if it would otherwise sleep until traffic arrives.
func (n *Node) WakePoller() {
	if n.poller.armed {
		n.bell.Ring()
	}
}

// postpone keeps the poller asleep while a waiter polls. Each of the poller's rounds would take the core from that
// waiter for 50 us.
func (p *poller) postpone(now time.Duration) {
	if now-p.postponedAt > flushDelay/2 {
		p.postponedAt = now
		p.timer.Reset(flushDelay)
	}
}

// pollAfterLargeWrite makes a submitter that is kept busy writing do the poller's round. The poller would otherwise
// wake and compete with it for the lock.
func (n *Node) pollAfterLargeWrite() {
	p := &n.poller
	if p.waiterSpins || p.armed || !p.waiterSpun || n.Spin() == 0 {
		return
	}
	if now := p.clock(); now-p.postponedAt > flushDelay/2 {
		p.postpone(now)
		n.Poll()
	}
}

// waitersPoll reports whether the poller can leave the polling to waiters.
func (p *poller) waitersPoll() bool { return p.waiterSpins || p.waiterSpun && p.sleepingWaiters == 0 }

func (n *Node) runPoller() {
	p := &n.poller
	n.Lock()
	for !n.Closed() {
		p.armed = false
		n.Disarm()
		n.pollWhileBusy()
		if n.Closed() {
			break
		}
		if n.workerNeedsCore() || p.waitersPoll() {
			p.waiterSpun = false
			p.timer.Reset(flushDelay)
		} else {
			p.armed = true
			n.Arm()
		}
		n.FlushAndUnlock()
		select {
		case <-n.bell:
		case <-p.timer.C:
		}
		n.Lock()
		n.RunCompletions()
	}
	n.FlushAndUnlock()
}

// pollWhileBusy polls until traffic has stopped, or until a waiter or a worker takes over.
func (n *Node) pollWhileBusy() {
	n.completions.polling.Add(1)
	defer n.completions.polling.Add(-1)
	var (
		idle idleTimer
		// The poller spins only after it has seen traffic, which is the one reason to expect more.
		timeout time.Duration
	)
	for !n.poller.waiterSpins && !n.Closed() {
		n.Poll()
		n.runStep()
		busy := n.Busy() || n.jobs.Len() > 0
		if busy {
			timeout = n.config.Spin
		}
		if n.workerNeedsCore() || !busy && n.poller.waitersPoll() {
			return
		}
		if sleep := n.recordPoll(&idle, busy, timeout); sleep {
			return
		}
		n.flushAndYield(&idle, false)
	}
}
