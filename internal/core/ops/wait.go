package ops

import (
	"context"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
)

// A wait is a goroutine's wait for an event or for admission.
type wait struct {
	progress.Waiter
	core *Core
	// task is nil unless the goroutine waits with a task's context.
	task  *Caller
	ended bool
	kind  ledger.WaitKind

	// failure is the result of a wait for an event.
	failure *event.Failure

	// The other fields are for admission. retry is set if the submitter was just refused, and nothing has ended since.
	ticket               Ticket
	refusal              *fault.Error
	retry                bool
	queue                *submitQueue
	inQueue, inSubmitter fifo.Link[*wait]
}

func (c *Core) newWait(ctx context.Context) *wait {
	w := c.spareWaits.Get()
	w.core, w.task, w.ended, w.retry, w.failure = c, c.CallerOf(ctx), false, false, nil
	return w
}

// Fired implements event.Watcher.
func (w *wait) Fired(failure *event.Failure) {
	w.failure = failure
	w.end()
}

func (w *wait) end() {
	w.ended = true
	if w.kind == ledger.AtLimit {
		// The wait at the limit is over, but a task may still have to wait for a worker.
		w.core.Ledger.Waits.End(w.kind)
		w.kind = ledger.Endless
		w.core.Ledger.Waits.Begin(w.kind, false)
	}
	if w.task == nil {
		w.core.Node.Signal(&w.Waiter)
	} else {
		w.task.Worker.Resume(&w.Waiter)
	}
}

// block waits for a call of end, and reports whether that came before ctx ended. If it did not, block calls withdraw.
// A task gives up its slot meanwhile, and has one again on return. The watchdog recognizes a waiting goroutine by this
// method's name.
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
	if w.task != nil {
		w.task.Worker.Suspend(ctx, on, id)
	}
	inTime := node.Await(ctx, &w.Waiter)
	if !inTime {
		inTime = w.ended // A task's wait may have ended, with the task still queued for a slot.
		if !inTime {
			withdraw()
			w.end()
		}
		node.Await(context.Background(), &w.Waiter)
	}
	waits.End(w.kind)
	return inTime
}

// Wait waits until all of n events have fired, and returns their first failure. If ctx ends first, it returns an error
// that wraps ctx's. It takes the lock.
func (c *Core) Wait(ctx context.Context, n int, at func(i int) event.ID) error {
	var failure *event.Failure
	for i := range n {
		id := at(i)
		if c.events.Succeeded(id) {
			continue
		}
		c.Node.Lock()
		fired, result := c.await(ctx, id)
		failure = c.mergeFailures(failure, result)
		c.Node.FlushAndUnlock()
		if !fired {
			return c.interrupted(ctx, n, at)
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

func (c *Core) await(ctx context.Context, id event.ID) (fired bool, failure *event.Failure) {
	local := c.localize(id)
	fired, failure = c.events.Result(local)
	if fired {
		return true, failure
	}
	w := c.newWait(ctx)
	defer c.spareWaits.Put(w)
	watch := c.Watch(local, w)
	fired = w.block(ctx, ledger.OnEvent, id, func() { c.unwatch(watch) })
	return fired, w.failure
}
