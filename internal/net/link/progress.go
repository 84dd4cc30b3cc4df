package link

import "time"

// flushDelay is the longest that queued output or unread input waits while the
// application neither waits nor polls.
const flushDelay = 500 * time.Microsecond

// driver is the state of the goroutine that polls when no waiter does.
//
// A waiter that polls for itself saves two thread wake-ups a message. While
// waiters keep doing that, the driver naps on its timer with the transports
// disarmed, so that traffic wakes no thread. Otherwise it arms them and sleeps.
type driver struct {
	timer *time.Timer
	// epoch is the zero of the times below.
	epoch time.Time
	// asleep is set while only the bell would wake the driver.
	asleep bool
	// spinning is set while a waiter polls, and spun if one has lately, or is
	// likely to soon.
	spinning, spun bool
	// sleepers counts the waiters that rely on someone else to poll.
	sleepers int
	// rising counts the workers that have been woken or started, and have not run yet.
	rising int
	// postponed is when a poller last put off the timer.
	postponed time.Duration
	// wroteMuch is set by a write that took far longer than reading the clock does.
	wroteMuch bool
	// hogLeft is when a long yield last ended, and shyUntil when pollers may yield again.
	hogLeft, shyUntil time.Duration
}

func (d *driver) wakeSoon() {
	if d.asleep {
		d.asleep = false
		d.timer.Reset(flushDelay)
	}
}

// postpone keeps the driver napping while a waiter polls. Each of its rounds would take
// the core from that waiter for 50 us.
func (d *driver) postpone(now time.Duration) {
	if now-d.postponed > flushDelay/2 {
		d.postponed = now
		d.timer.Reset(flushDelay)
	}
}

// standIn has a submitter that is kept busy writing do the driver's round, which would
// otherwise come to fight it for the lock.
func (n *Node) standIn() {
	d := &n.driver
	if d.wroteMuch = false; d.spinning || d.asleep || !d.spun || n.Spin() == 0 {
		return
	}
	if now := n.clock(); now-d.postponed > flushDelay/2 {
		d.postpone(now)
		n.poll(false)
	}
}

func (d *driver) relieved() bool { return d.spinning || d.spun && d.sleepers == 0 }

// givingWay reports whether a worker needs the core of whoever would poll.
func (n *Node) givingWay() bool { return n.driver.rising > 0 && n.config.Spin > 0 }

// Spin returns how long a goroutine with nothing to do may keep its core. It needs no lock.
func (n *Node) Spin() time.Duration {
	if n.config.Oversubscribed || n.config.OneCore {
		return 0
	}
	return n.config.Spin
}

func (n *Node) markReady(rank int) {
	if p := n.peers[rank]; p != nil && p.conn != nil {
		p.readable, p.full = true, false
		p.activate()
	}
}

// poll serves each peer that can make progress, for a bounded time, and reports
// whether to poll again at once.
func (n *Node) poll(linger bool) bool {
	if n.closed {
		return false
	}
	n.moved = false
	n.Flush()
	// A burst that is waiting goes first: its peer can work while we read.
	for i := range n.active.Len() {
		if p := n.active.At(i); p.out.gathered > 0 {
			p.pump()
		}
	}
	for _, t := range n.config.Transports {
		t.Poll(n.ready)
	}
	if linger && !n.config.Oversubscribed {
		n.linger()
	}
	for range n.active.Len() {
		p := n.active.Pop()
		p.active = false
		overdue := p.creditDue
		if p.receive(); overdue || !p.mayWithholdCredit() {
			p.pump()
		}
	}
	n.polled()
	n.Flush()
	return n.busy()
}

func (n *Node) busy() bool { return !n.closed && (n.moved || n.active.Len() > 0) }

func (n *Node) drive() {
	d := &n.driver
	n.Lock()
	for !n.closed {
		d.asleep = false
		for _, t := range n.config.Transports {
			t.Disarm()
		}
		n.handoffs.pollers.Add(1)
		// Only traffic is a reason to expect more.
		for idle, patience := (idleness{}), time.Duration(0); !d.spinning && !n.closed; n.breathe(&idle, false) {
			busy := n.poll(idle.begun)
			if busy {
				patience = n.config.Spin
			}
			if n.givingWay() || !busy && d.relieved() || n.tired(&idle, patience, busy) {
				break
			}
		}
		if n.handoffs.pollers.Add(-1); n.closed {
			break
		}
		if n.givingWay() || d.relieved() {
			d.spun = false
			d.timer.Reset(flushDelay)
		} else {
			d.asleep = true
			for _, t := range n.config.Transports {
				t.Arm()
			}
		}
		n.FlushAndUnlock()
		select {
		case <-n.config.Bell:
		case <-d.timer.C:
		}
		n.Lock()
	}
	n.FlushAndUnlock()
}
