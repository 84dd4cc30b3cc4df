package progress

import (
	"sync"
	"sync/atomic"
)

// completions holds the results that other threads have left for the lock's holder.
//
// A GPU's worker must not wait for the lock. It is bound to a thread, which wakes so slowly that a spinning goroutine
// would take the lock again first, and the GPU would have no work meanwhile.
type completions struct {
	// pending is set while queue is not empty.
	pending atomic.Bool
	// polling counts the goroutines that are in a polling loop, and so will soon run the queue.
	polling atomic.Int32

	mu    sync.Mutex
	queue []completion

	// spare is an empty slice that RunCompletions swaps with queue. The rank's lock guards it.
	spare []completion
}

type completion struct {
	f   func(error)
	err error
}

// QueueUnderLock wraps f for a thread that must not wait for the lock. The wrapper queues a call of f, and such calls run in
// order, under the lock. If the lock is free and no goroutine is polling, the wrapper runs them itself. Otherwise they
// run in the next FlushAndUnlock or RunCompletions. Neither this nor the wrapper needs the lock.
func (n *Node) QueueUnderLock(f func(error)) func(error) {
	return func(err error) {
		c := &n.completions
		c.mu.Lock()
		c.queue = append(c.queue, completion{f, err})
		c.pending.Store(true)
		c.mu.Unlock()
		if locked := n.tryLockForCompletions(); locked {
			n.flushAndUnlock(false)
		}
	}
}

// tryLockForCompletions takes the lock if it is free and completions are pending that no polling goroutine will run.
func (n *Node) tryLockForCompletions() bool {
	return n.completions.pending.Load() && n.completions.polling.Load() == 0 && n.mu.TryLock()
}

// RunCompletions makes the calls that [Node.QueueUnderLock] has queued. Call it after Lock if you must see their effects.
// Handlers must not call it.
func (n *Node) RunCompletions() {
	c := &n.completions
	if !c.pending.Load() {
		return
	}
	c.mu.Lock()
	queue := c.queue
	c.queue = c.spare
	c.pending.Store(false)
	c.mu.Unlock()
	for _, one := range queue {
		one.f(one.err)
	}
	clear(queue)
	c.spare = queue[:0]
}
