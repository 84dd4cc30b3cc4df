package link

import (
	"sync"
	"sync/atomic"
)

// handoffs are results that a GPU's goroutine has left for whoever holds the lock.
//
// That goroutine must not queue for the lock. It is bound to a thread, which wakes so
// slowly that a poller takes the lock again first, and the GPU has no work meanwhile.
type handoffs struct {
	// pending is set while list is not empty. pollers counts those who are about to look.
	pending atomic.Bool
	pollers atomic.Int32

	mu   sync.Mutex
	list []handoff
	// spare is the Node's, under its lock.
	spare []handoff
}

type handoff struct {
	f   func(error)
	err error
}

// Locked returns a function that never blocks, and has f called with the lock: before
// any later Lock returns, and in the order of the calls. Neither needs the lock.
func (n *Node) Locked(f func(error)) func(error) {
	return func(err error) {
		h := &n.handoffs
		h.mu.Lock()
		h.list = append(h.list, handoff{f, err})
		h.pending.Store(true)
		h.mu.Unlock()
		if n.claimHandoffs() {
			n.FlushAndUnlock()
		}
	}
}

// claimHandoffs takes the lock if there are any that nobody else is sure to see.
func (n *Node) claimHandoffs() bool {
	return n.handoffs.pending.Load() && n.handoffs.pollers.Load() == 0 && n.mu.TryLock()
}

func (n *Node) runHandoffs() {
	h := &n.handoffs
	if !h.pending.Load() {
		return
	}
	h.mu.Lock()
	list := h.list
	h.list = h.spare
	h.pending.Store(false)
	h.mu.Unlock()
	for _, one := range list {
		one.f(one.err)
	}
	clear(list)
	h.spare = list[:0]
}
