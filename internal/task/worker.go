package task

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
)

// spareWorkers is how many more goroutines stay idle than there are slots. They
// stand in for tasks that wait.
const spareWorkers = 16

// A crew is the goroutines that run tasks. A task keeps its goroutine until it
// returns, but has one of the slots only while it is not waiting.
type crew struct {
	slots, busy int
	// waiting counts the tasks that have given up their slot, and resuming holds
	// those that need one again. They go before any new task.
	waiting  int
	resuming fifo.Queue[resumption]
	// paused keeps dispatch from handing out slots while they are changing hands.
	paused bool
	// waking counts the workers that were asleep when they got a task, and have not yet
	// begun it.
	waking int

	// idle has the latest last, which may still be polling.
	idle       []*worker
	goroutines int
	// gone is made by Close, and closed by the last goroutine.
	gone chan struct{}
}

type resumption struct {
	task   *taskContext
	waiter *progress.Waiter
}

type worker struct {
	progress.Waiter
	// next is nil if the worker is woken to end.
	next *run
	// woken is set while it counts in crew.waking.
	woken bool
}

func (e *Engine) enqueue(t *run) {
	t.entry.Set(ledger.Ready, ledger.OnWorker, ledger.NoPeer)
	e.queue.push(t)
	e.dispatch()
}

// dispatch hands out the free slots. It wakes one worker, which wakes the others if
// there is still work for them then: waking a thread costs as much as ten small tasks.
func (e *Engine) dispatch() { e.dispatchWaking(1) }

func (e *Engine) dispatchWaking(most int) {
	for c := &e.crew; !c.paused && c.busy < c.slots; {
		if c.resuming.Len() > 0 {
			next := c.resuming.Pop()
			next.task.proceed(next.waiter)
			continue
		}
		last := len(c.idle) - 1
		sleeps := last < 0 || c.idle[last].Parked()
		if sleeps && c.waking >= most {
			return
		}
		t := e.queue.pop(c.waiting, e.core.TasksWaiting())
		if t == nil {
			return
		}
		// A task with room must not be held, since other ranks need the room. Its rank gets no more.
		if p := t.requester; p != nil && p.resultBytes >= unsentResultBytes && !t.paid.room {
			p.held.Push(&t.inHeld, t)
			continue
		}
		t.returnCredit()
		t.begin()
		t.entry.Set(ledger.Started, ledger.OnTask, ledger.NoPeer)
		c.busy++
		if sleeps {
			c.waking++
		}
		if last >= 0 {
			w := c.idle[last]
			c.idle, w.next, w.woken = c.idle[:last], t, sleeps
			e.node.Signal(&w.Waiter)
		} else {
			c.goroutines++
			e.node.Go(func() { e.work(t) })
		}
	}
}

// work runs a task, and then others for as long as it is needed.
func (e *Engine) work(t *run) {
	c, w, goroutine := &e.crew, &worker{woken: true}, proc.Goroutine()
	e.node.Lock()
	defer func() {
		// The task has called runtime.Goexit if it is still set.
		if t != nil {
			e.node.Lock()
			e.conclude(t)
			e.dispatch()
		}
		if c.goroutines--; c.goroutines == 0 && c.gone != nil {
			close(c.gone)
		}
		e.node.FlushAndUnlock()
	}()
	for t != nil {
		if w.woken {
			w.woken = false
			c.waking--
			e.dispatchWaking(c.slots)
		}
		if t.entry.Goroutine.Load() != goroutine {
			t.entry.Goroutine.Store(goroutine)
		}
		e.node.FlushAndUnlock()
		t.execute()
		e.node.Lock()
		served := t.requester != nil
		e.conclude(t)
		stays := len(c.idle) < c.slots+spareWorkers && c.gone == nil
		if w.next = nil; stays {
			c.idle = append(c.idle, w)
		}
		if e.dispatch(); stays {
			e.node.Idle(&w.Waiter, served)
		}
		t = w.next
	}
}

// conclude ends a task that has returned, and frees its slot. What that sets going
// is left in the queue, for the caller to take first.
func (e *Engine) conclude(t *run) {
	c := &e.crew
	if t.context.run = nil; t.waits == 0 {
		c.busy--
	} else {
		c.waiting--
	}
	c.paused = true
	t.report()
	c.paused = false
}

// Suspend implements ops.Worker. A task may wait on several goroutines at once.
func (c *taskContext) Suspend(ctx context.Context, on ledger.Wait, awaited event.ID) {
	t := c.run
	if t == nil {
		return
	}
	if t.waits++; t.waits > 1 {
		t.entry.Awaited.Store(nil)
		return
	}
	e := t.engine
	// With a context of its own making, the task may give up by itself.
	if on == ledger.OnEvent && c.endsWith(ctx) {
		ref := awaited.Ref()
		t.entry.Awaited.Store(&ref)
	} else {
		t.entry.Awaited.Store(nil)
	}
	t.entry.Set(ledger.Started, on, ledger.NoPeer)
	e.crew.busy--
	e.crew.waiting++
	e.dispatch()
}

// Resume implements ops.Worker.
func (c *taskContext) Resume(w *progress.Waiter) {
	t := c.run
	if t == nil || t.waits > 1 {
		c.proceed(w)
		return
	}
	t.entry.Set(ledger.Started, ledger.OnWorker, ledger.NoPeer)
	t.engine.crew.resuming.Push(resumption{c, w})
	t.engine.dispatch()
}

func (c *taskContext) proceed(w *progress.Waiter) {
	e := c.engine
	if t := c.run; t != nil {
		if t.waits--; t.waits == 0 {
			t.entry.Set(ledger.Started, ledger.OnTask, ledger.NoPeer)
			e.crew.busy++
			e.crew.waiting--
		}
	}
	e.node.Signal(w)
}

// Close ends the workers, once the core has been halted. If ctx ends first, some
// task is still running. It takes the lock.
func (e *Engine) Close(ctx context.Context) error {
	c := &e.crew
	e.node.Lock()
	if c.gone = make(chan struct{}); c.goroutines == 0 {
		close(c.gone)
	}
	for _, w := range c.idle {
		e.node.Signal(&w.Waiter)
	}
	c.idle = nil
	e.node.FlushAndUnlock()
	select {
	case <-c.gone:
		return nil
	case <-ctx.Done():
		return errors.New("a task is still running, though its context was canceled")
	}
}
