package progress

import "context"

// A Waiter is one goroutine's wait for one Signal. The zero value is ready to use, and a Waiter can be used again once
// Await or Idle has returned.
type Waiter struct {
	signalled bool
	// asleep is set while the goroutine sleeps in Await, and parked while it sleeps in Idle.
	asleep, parked bool
	wake           chan struct{}
}

// Parked reports whether w's goroutine has gone to sleep in Idle.
func (w *Waiter) Parked() bool { return w.parked }

func (w *Waiter) prepareSleep() {
	if w.wake == nil {
		w.wake = make(chan struct{}, 1)
	}
}

// Signal ends w's wait.
func (n *Node) Signal(w *Waiter) {
	w.signalled = true
	if w.parked {
		w.parked = false
		n.poller.wakingWorkers++
		w.wake <- struct{}{}
	}
	if w.asleep {
		w.asleep = false
		n.poller.sleepingWaiters--
		// The waiter needs this core now, and will probably wait again.
		n.poller.waiterSpun = n.config.Spin > 0
		w.wake <- struct{}{}
	}
}

// Await waits until w is signalled or ctx ends, and reports whether it was signalled. It polls for a while and then
// sleeps, and it releases the lock meanwhile.
func (n *Node) Await(ctx context.Context, w *Waiter) bool {
	p := &n.poller
	if !p.waiterSpins && !w.signalled && (!n.workerNeedsCore() || n.HasActivePeers() || n.jobs.Len() > 0) {
		n.spin(ctx, w)
		// The poller must take over for the waiters that sleep, and for this one if it will.
		if n.config.Spin > 0 && (p.sleepingWaiters > 0 || !w.signalled) {
			n.bell.Ring()
		}
	}
	if !w.signalled && ctx.Err() == nil {
		n.sleep(ctx, w)
	}
	signalled := w.signalled
	w.signalled = false
	return signalled
}

// Idle is Await for a task worker that has nothing to do. If poll is set it polls first, so that a task which arrives
// soon runs on the thread that read it. Unlike Await, it does not make the poller take over when it sleeps.
func (n *Node) Idle(w *Waiter, poll bool) {
	p := &n.poller
	if !w.signalled && !p.waiterSpins && n.config.Spin > 0 {
		if poll {
			n.spin(context.Background(), w)
		}
		if !w.signalled && p.sleepingWaiters > 0 && !p.armed && p.wakingWorkers == 0 {
			n.bell.Ring()
		}
	}
	if !w.signalled {
		w.prepareSleep()
		w.parked = true
		n.FlushAndUnlock()
		<-w.wake
		n.Lock()
		p.wakingWorkers--
	}
	w.signalled = false
}

// Go starts a worker's goroutine. Polling goroutines stop spinning until the worker has begun to run.
func (n *Node) Go(worker func()) {
	n.poller.wakingWorkers++
	go func() {
		n.Lock()
		n.poller.wakingWorkers--
		n.FlushAndUnlock()
		worker()
	}()
}

// spin polls until w is signalled, ctx ends, or it is time to sleep.
func (n *Node) spin(ctx context.Context, w *Waiter) {
	p := &n.poller
	// With no time to spin, the waiter only does the work that is ready, and the poller stays in charge.
	replacesPoller := n.config.Spin > 0
	if replacesPoller {
		p.waiterSpins, p.waiterSpun = true, true
		if p.armed {
			p.armed = false
			n.bell.Ring()
		}
	}
	n.completions.polling.Add(1)
	defer n.completions.polling.Add(-1)
	var idle idleTimer
	for {
		n.Poll()
		if !w.signalled && n.HasSteps() {
			n.runStep()
		}
		if w.signalled || n.workerNeedsCore() {
			break
		}
		busy := n.Busy()
		worked := n.flushAndYield(&idle, true)
		if w.signalled || ctx.Err() != nil {
			break
		}
		if sleep := n.recordPoll(&idle, busy || worked, n.config.Spin); sleep {
			break
		}
		if idle.running {
			p.postpone(idle.now)
		} else if replacesPoller {
			p.postpone(p.clock())
		}
	}
	if replacesPoller {
		p.waiterSpins = false
	}
}

func (n *Node) sleep(ctx context.Context, w *Waiter) {
	w.prepareSleep()
	w.asleep = true
	n.poller.sleepingWaiters++
	n.FlushAndUnlock()
	woken := Receive(ctx, w.wake)
	n.Lock()
	switch {
	case woken:
	case w.signalled:
		// Signal ran before the lock was retaken. Empty the channel, or the next wait would end at once.
		<-w.wake
	default:
		w.asleep = false
		n.poller.sleepingWaiters--
	}
}
