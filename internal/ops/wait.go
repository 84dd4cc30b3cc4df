package ops

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/event"
	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/fifo"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/link"
)

// A wait is a goroutine that waits for an event or for admission.
type wait struct {
	link.Waiter
	node *link.Node
	// caller is its task, if it has one.
	caller *Caller
	ended  bool

	failure *event.Failure

	ticket              Ticket
	refusal             *fault.Error
	queue               *applicantQueue
	inQueue, inEligible fifo.Link[*wait]
}

func (c *Core) newWait(caller *Caller) *wait {
	w := c.spareWaits.Get()
	w.node, w.caller, w.ended, w.failure = c.Node, caller, false, nil
	return w
}

func (w *wait) Fired(failure *event.Failure) {
	w.failure = failure
	w.end()
}

func (w *wait) end() {
	if w.ended = true; w.caller == nil {
		w.node.Signal(&w.Waiter)
	} else {
		w.caller.Worker.Resume(&w.Waiter)
	}
}

// block waits for end, and reports whether that came before ctx ended. If not, it
// calls withdraw. A task gives up its worker meanwhile, and has one on return.
func (w *wait) block(ctx context.Context, on ledger.Wait, id event.ID, withdraw func()) bool {
	if w.caller != nil {
		w.caller.Worker.Suspend(ctx, on, id)
	}
	if w.node.Await(ctx, &w.Waiter) {
		return true
	}
	inTime := w.ended
	if !inTime {
		withdraw()
		w.end()
	}
	w.node.Await(context.Background(), &w.Waiter)
	return inTime
}

// Wait waits until all of n events have fired, and returns their first failure,
// or until ctx ends, and returns its error. It takes the lock.
func (c *Core) Wait(ctx context.Context, n int, at func(i int) event.ID) error {
	var failure *event.Failure
	// The last is likely to fire last, so to wait for it first saves being woken for each.
	if n > 1 && !c.Succeeded(at(n-1)) && !c.skipTo(ctx, at(n-1)) {
		return ctx.Err()
	}
	for i := range n {
		id := at(i)
		if c.events.Succeeded(id) {
			continue
		}
		c.Node.Lock()
		fired, result := c.await(ctx, id)
		failure = c.combine(failure, result)
		c.Node.Unlock()
		if !fired {
			return ctx.Err()
		}
	}
	if failure == nil {
		return nil
	}
	c.Node.Lock()
	defer c.Node.Unlock()
	failure.Observed = true
	return failure
}

// WaitFor is Wait for one event.
func (c *Core) WaitFor(ctx context.Context, id event.ID) error {
	return c.Wait(ctx, 1, func(int) event.ID { return id })
}

// A shortcut is a wait that the first of its watches ends.
type shortcut wait

func (s *shortcut) Fired(*event.Failure) {
	if !s.ended {
		(*wait)(s).end()
	}
}

// skipTo waits for an event if it is this rank's, and reports false if ctx ends first.
// Any failure ends the wait early: it may be of an event that was skipped, and must be
// collected before later ones displace it. It takes the lock.
func (c *Core) skipTo(ctx context.Context, id event.ID) bool {
	if int(id.Rank) != c.Node.Rank() {
		return true
	}
	c.Node.Lock()
	defer c.Node.Unlock()
	if fired, _ := c.events.Result(id); fired {
		return true
	}
	w := c.newWait(c.CallerOf(ctx))
	defer c.spareWaits.Put(w)
	s := (*shortcut)(w)
	watch, alarm := c.watch(id, s), c.events.WatchFailures(s)
	inTime := w.block(ctx, ledger.OnEvent, id, func() {})
	if watch.Awaited(s) != 0 {
		c.unwatch(watch)
	}
	if alarm.Awaited(s) != 0 {
		c.events.Unwatch(alarm)
	}
	return inTime
}

func (c *Core) await(ctx context.Context, id event.ID) (fired bool, failure *event.Failure) {
	local := c.localize(id)
	if fired, failure = c.events.Result(local); fired {
		return true, failure
	}
	w := c.newWait(c.CallerOf(ctx))
	defer c.spareWaits.Put(w)
	watch := c.watch(local, w)
	fired = w.block(ctx, ledger.OnEvent, id, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			c.cancelWatch(watch)
		} else {
			c.unwatch(watch)
		}
	})
	return fired, w.failure
}
