package task

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
)

// The pool keeps one idle goroutine for each slot, plus spareWorkers to take over the slots of tasks that wait.
const spareWorkers = 16

// A workerPool is the goroutines that run tasks. A task keeps its goroutine until it returns, but occupies one of the
// -ll:cpu slots only while it is not waiting.
type workerPool struct {
	slots, busy int
	// heldSlots is the number of slots that Hold has taken away.
	heldSlots int
	// waiting counts the tasks that have given up their slot. resuming holds those that need a slot again, which get
	// one before any new task does.
	waiting  int
	resuming fifo.Queue[resumption]
	// paused keeps dispatch from handing out slots while a task is being finished or a verdict applied.
	paused bool
	// waking counts the workers that were asleep when they got a task, and have not yet begun it.
	waking int

	// idle is a stack, so that the worker which may still be polling gets the next task.
	idle       []*worker
	goroutines int
	// exited is made by Close, and closed when no goroutine is left.
	exited chan struct{}
}

func (p *workerPool) closing() bool { return p.exited != nil }

type resumption struct {
	task   *taskContext
	waiter *progress.Waiter
}

type worker struct {
	progress.Waiter
	// next is the task to run, or nil if the worker is woken in order to exit.
	next *run
	// waking is set while the worker counts in workerPool.waking.
	waking bool
}

func (e *Engine) enqueue(t *run) {
	t.entry.Set(ledger.Ready, ledger.OnWorker, ledger.NoPeer)
	e.queue.push(t)
	e.dispatch()
}

// Hold keeps every task from starting until Release. The tasks stay in the queue, where those of other ranks keep their
// credit. Call it before Node.Start.
func (e *Engine) Hold() {
	e.workers.heldSlots, e.workers.slots = e.workers.slots, 0
	e.core.Ledger.TasksHeld.Store(true)
}

// Release ends Hold. It takes the lock.
func (e *Engine) Release() {
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	e.workers.heldSlots, e.workers.slots = 0, e.workers.heldSlots
	e.core.Ledger.TasksHeld.Store(false)
	e.dispatch()
}

// dispatch hands out the free slots. Waking a thread costs as much as ten small tasks, so it wakes only one worker.
// That worker wakes the others if there is still work for them by then.
func (e *Engine) dispatch() { e.dispatchWaking(1) }

func (e *Engine) dispatchWaking(maxWaking int) {
	for pool := &e.workers; !pool.paused && pool.busy < pool.slots; {
		if pool.resuming.Len() > 0 {
			next := pool.resuming.Pop()
			next.task.endWait(next.waiter)
			continue
		}
		last := len(pool.idle) - 1
		asleep := last < 0 || pool.idle[last].Parked()
		if asleep && pool.waking >= maxWaking {
			return
		}
		t := e.queue.pop(pool.waiting, e.core.TasksWaiting())
		if t == nil {
			return
		}
		// A task that holds room starts anyway, since other ranks need that room. Its requester gets no more room.
		if p := t.requester; p != nil && p.resultBytes >= maxUnsentResultBytes && !t.charge.room {
			p.held.Push(&t.inHeld, t)
			continue
		}
		t.releaseCharge()
		t.makeContext()
		t.entry.Set(ledger.Started, ledger.OnTask, ledger.NoPeer)
		pool.busy++
		if asleep {
			pool.waking++
		}
		if last >= 0 {
			w := pool.idle[last]
			pool.idle = pool.idle[:last]
			w.next, w.waking = t, asleep
			e.node.Signal(&w.Waiter)
		} else {
			pool.goroutines++
			e.node.Go(func() { e.work(t) })
		}
	}
}

// work is a worker's goroutine. It runs t, and then further tasks until Close or until too many workers are idle.
func (e *Engine) work(t *run) {
	pool := &e.workers
	w := &worker{waking: true}
	goroutine := proc.Goroutine()
	e.node.Lock()
	defer func() {
		if t != nil { // The task has called runtime.Goexit.
			e.node.Lock()
			e.finishRun(t)
			e.dispatch()
		}
		pool.goroutines--
		if pool.goroutines == 0 && pool.closing() {
			close(pool.exited)
		}
		e.node.FlushAndUnlock()
	}()
	for t != nil {
		if w.waking {
			w.waking = false
			pool.waking--
			e.dispatchWaking(pool.slots)
		}
		if t.entry.Goroutine.Load() != goroutine {
			t.entry.Goroutine.Store(goroutine)
		}
		e.node.FlushAndUnlock()
		t.execute()
		e.node.Lock()
		forPeer := t.requester != nil
		e.finishRun(t)
		w.next = nil
		stays := len(pool.idle) < pool.slots+spareWorkers && !pool.closing()
		if stays {
			pool.idle = append(pool.idle, w)
		}
		e.dispatch()
		if stays {
			e.node.Idle(&w.Waiter, forPeer) // A peer is likely to send another task, so poll for it.
		}
		t = w.next
	}
}

// finishRun ends a task that has returned, and frees its slot. Tasks that depended on it stay in the queue, so that
// the calling worker can take one before any other worker is woken.
func (e *Engine) finishRun(t *run) {
	t.context.run = nil
	if t.waits == 0 {
		e.workers.busy--
	} else {
		e.workers.waiting--
	}
	e.workers.paused = true
	t.report()
	e.workers.paused = false
}

// Suspend implements ops.Worker. A task may wait on several goroutines at once, and the first wait frees its slot.
func (c *taskContext) Suspend(ctx context.Context, on ledger.Wait, awaited event.ID) {
	t := c.run
	if t == nil {
		return
	}
	t.waits++
	// Show the event to the watchdog only if nothing else can end the wait, as a context that the task made could.
	var ref *snapshot.Ref
	if t.waits == 1 && on == ledger.OnEvent && c.endsWith(ctx) {
		ref = new(awaited.Ref())
	}
	t.entry.Awaited.Store(ref)
	if t.waits == 1 {
		t.entry.Set(ledger.Started, on, ledger.NoPeer)
		c.engine.workers.busy--
		c.engine.workers.waiting++
		c.engine.dispatch()
	}
}

// Resume implements ops.Worker. Only the last of a task's waits has to queue for a slot.
func (c *taskContext) Resume(w *progress.Waiter) {
	t := c.run
	if t == nil || t.waits > 1 {
		c.endWait(w)
		return
	}
	t.entry.Set(ledger.Started, ledger.OnWorker, ledger.NoPeer)
	c.engine.workers.resuming.Push(resumption{c, w})
	c.engine.dispatch()
}

func (c *taskContext) endWait(w *progress.Waiter) {
	if t := c.run; t != nil {
		t.waits--
		if t.waits == 0 {
			t.entry.Set(ledger.Started, ledger.OnTask, ledger.NoPeer)
			c.engine.workers.busy++
			c.engine.workers.waiting--
		}
	}
	c.engine.node.Signal(w)
}

// Close ends the workers, and fails if a task still runs when ctx ends. Call Core.Halt first. It takes the lock.
func (e *Engine) Close(ctx context.Context) error {
	pool := &e.workers
	e.node.Lock()
	pool.exited = make(chan struct{})
	if pool.goroutines == 0 {
		close(pool.exited)
	}
	for _, w := range pool.idle {
		e.node.Signal(&w.Waiter)
	}
	pool.idle = nil
	e.node.FlushAndUnlock()
	select {
	case <-pool.exited:
		return nil
	case <-ctx.Done():
		return errors.New("a task is still running, though its context was canceled")
	}
}
