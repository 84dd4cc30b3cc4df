package ops

import (
	"context"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
)

// A wait is a goroutine that waits for an event or for admission.
type wait struct {
	progress.Waiter
	core *Core
	// caller is its task, if it has one.
	caller *Caller
	ended  bool
	kind   ledger.WaitKind

	failure *event.Failure

	ticket  Ticket
	refusal *fault.Error
	// retry is set if its submitter has just been refused, and nothing has ended since.
	retry                bool
	queue                *applicantQueue
	inQueue, inSubmitter fifo.Link[*wait]
}

func (c *Core) newWait(ctx context.Context) *wait {
	w := c.spareWaits.Get()
	w.core, w.caller, w.ended, w.retry, w.failure = c, c.CallerOf(ctx), false, false, nil
	return w
}

func (w *wait) Fired(failure *event.Failure) {
	w.failure = failure
	w.end()
}

func (w *wait) end() {
	w.ended = true
	if w.kind == ledger.AtLimit {
		// A task may go on to wait for a worker.
		w.core.Ledger.Waits.End(w.kind)
		w.kind = ledger.Endless
		w.core.Ledger.Waits.Begin(w.kind, false)
	}
	if w.caller == nil {
		w.core.Node.Signal(&w.Waiter)
	} else {
		w.caller.Worker.Resume(&w.Waiter)
	}
}

// block waits for end, and reports whether that came before ctx ended. If not, it
// calls withdraw. A task gives up its worker meanwhile, and has one on return.
func (w *wait) block(ctx context.Context, on ledger.Wait, id event.ID, withdraw func()) bool {
	node, waits := w.core.Node, &w.core.Ledger.Waits
	switch _, timed := ctx.Deadline(); {
	case timed:
		w.kind = ledger.Timed
	case on == ledger.OnAdmission:
		w.kind = ledger.AtLimit
	default:
		w.kind = ledger.Endless
	}
	waits.Begin(w.kind, !w.retry)
	if w.caller != nil {
		w.caller.Worker.Suspend(ctx, on, id)
	}
	inTime := node.Await(ctx, &w.Waiter)
	if !inTime {
		inTime = w.ended
		if !inTime {
			withdraw()
			w.end()
		}
		node.Await(context.Background(), &w.Waiter)
	}
	waits.End(w.kind)
	return inTime
}

// Wait waits until all of n events have fired, and returns their first failure,
// or until ctx ends, and returns an error that wraps ctx's. It takes the lock.
func (c *Core) Wait(ctx context.Context, n int, at func(i int) event.ID) error {
	var failure *event.Failure
	// The last is likely to fire last, so to wait for it first saves being woken for each.
	if n > 1 && !c.Succeeded(at(n-1)) && !c.skipTo(ctx, at(n-1)) {
		return c.gaveUp(ctx, n, at)
	}
	for i := range n {
		id := at(i)
		if c.events.Succeeded(id) {
			continue
		}
		c.Node.Lock()
		fired, result := c.await(ctx, id)
		failure = c.combine(failure, result)
		c.Node.FlushAndUnlock()
		if !fired {
			return c.gaveUp(ctx, n, at)
		}
	}
	if failure == nil {
		return nil
	}
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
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
	defer c.Node.FlushAndUnlock()
	if fired, _ := c.events.Result(id); fired {
		return true
	}
	w := c.newWait(ctx)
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
	w := c.newWait(ctx)
	defer c.spareWaits.Put(w)
	watch := c.watch(local, w)
	fired = w.block(ctx, ledger.OnEvent, id, func() { c.unwatch(watch) })
	return fired, w.failure
}
