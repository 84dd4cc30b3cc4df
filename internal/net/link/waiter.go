package link

import "context"

// A Waiter is a goroutine's wait for one Signal. The zero value is ready, and it
// can be used again once Await has returned.
type Waiter struct {
	signalled, asleep, idle bool
	wake                    chan struct{}
}

// Signal ends w's wait.
func (n *Node) Signal(w *Waiter) {
	w.signalled = true
	if w.idle {
		w.idle = false
		n.driver.rising++
		w.wake <- struct{}{}
	}
	if w.asleep {
		w.asleep = false
		n.driver.sleepers--
		// The waiter will probably wait again, and needs this core now.
		n.driver.spun = n.config.Spin > 0
		w.wake <- struct{}{}
	}
}

// Await waits until w is signalled or ctx ends, and reports whether it was
// signalled. It polls for a while and then sleeps, releasing the lock meanwhile.
func (n *Node) Await(ctx context.Context, w *Waiter) bool {
	if d := &n.driver; !d.spinning && !w.signalled && (!n.givingWay() || n.active.Len() > 0) {
		if n.spin(ctx, w); n.config.Spin > 0 && (d.sleepers > 0 || !w.signalled) {
			n.config.Bell.Ring()
		}
	}
	if !w.signalled && ctx.Err() == nil {
		n.sleep(ctx, w)
	}
	signalled := w.signalled
	w.signalled = false
	return signalled
}

// Idle is Await for a worker with nothing to do. It may poll, so that a task which
// arrives soon runs on the thread that read it, but nobody waits on its account.
func (n *Node) Idle(w *Waiter, poll bool) {
	if d := &n.driver; !w.signalled && !d.spinning && n.config.Spin > 0 {
		if poll {
			n.spin(context.Background(), w)
		}
		if !w.signalled && d.sleepers > 0 && !d.asleep && d.rising == 0 {
			n.config.Bell.Ring()
		}
	}
	if !w.signalled {
		w.prepareSleep()
		w.idle = true
		n.FlushAndUnlock()
		<-w.wake
		n.Lock()
		n.driver.rising--
	}
	w.signalled = false
}

// Go starts a worker, which pollers give way to until it runs.
func (n *Node) Go(worker func()) {
	n.driver.rising++
	go func() {
		n.Lock()
		n.driver.rising--
		n.FlushAndUnlock()
		worker()
	}()
}

// Parked reports whether w's goroutine has gone to sleep in Idle.
func (w *Waiter) Parked() bool { return w.idle }

func (w *Waiter) prepareSleep() {
	if w.wake == nil {
		w.wake = make(chan struct{}, 1)
	}
}

func (n *Node) spin(ctx context.Context, w *Waiter) {
	d := &n.driver
	// With no time to spin, the waiter only does what is there to do, and the
	// driver stays on duty.
	relieves := n.config.Spin > 0
	if relieves {
		if d.spinning, d.spun = true, true; d.asleep {
			d.asleep = false
			n.config.Bell.Ring()
		}
	}
	n.handoffs.pollers.Add(1)
	defer n.handoffs.pollers.Add(-1)
	for idle := (idleness{}); ; {
		busy := n.poll(idle.begun)
		if w.signalled || n.givingWay() {
			break
		}
		busy = n.breathe(&idle, true) || busy
		if w.signalled || ctx.Err() != nil || n.tired(&idle, n.config.Spin, busy) {
			break
		}
		if idle.begun {
			d.postpone(idle.now)
		} else if relieves {
			d.postpone(n.clock())
		}
	}
	if relieves {
		d.spinning = false
	}
}

func (n *Node) sleep(ctx context.Context, w *Waiter) {
	w.prepareSleep()
	w.asleep = true
	n.driver.sleepers++
	n.FlushAndUnlock()
	select {
	case <-w.wake:
		n.Lock()
	case <-ctx.Done():
		n.Lock()
		if w.signalled {
			<-w.wake
		} else {
			w.asleep = false
			n.driver.sleepers--
		}
	}
}
