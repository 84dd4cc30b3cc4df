package binding

// #include "thread.h"
import "C"

import (
	"context"
	"fmt"
	"sync"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/core/progress"
)

// maxNotifications bounds the tokens that are waiting or queued. Each that waits has a goroutine.
const maxNotifications = 1 << 18

// notifications is a rank's queue of tokens. A goroutine waits for each token's event like any of the application's
// would, so it drives the links, and the watchdog sees the wait.
type notifications struct {
	mu      sync.Mutex
	waiting map[uint64]*notification
	queue   fifo.Queue[uint64]
	closed  bool
	// changed has a value if the queue may have tokens, or if it has been closed.
	changed chan struct{}
}

type notification struct{ withdraw context.CancelFunc }

func (n *notifications) init() {
	n.waiting, n.changed = map[uint64]*notification{}, make(chan struct{}, 1)
}

func (n *notifications) signal() {
	select {
	case n.changed <- struct{}{}:
	default:
	}
}

func (n *notifications) add(core *ops.Core, id event.ID, token uint64) *fault.Error {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.closed:
		return ops.ErrClosed
	case n.waiting[token] != nil:
		return fault.New(fault.Invalid, "the token %d is waiting for an event already; give each notification its own", token)
	case len(n.waiting)+n.queue.Len() >= maxNotifications:
		return fault.New(fault.Limit, "%d notifications are waiting or have not been taken; merge the events, and wait for fewer", maxNotifications)
	case core.Succeeded(id):
		n.queue.Push(token)
		n.signal()
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	own := &notification{withdraw: cancel}
	n.waiting[token] = own
	go func() {
		defer cancel()
		_ = core.WaitFor(ctx, id) // The application asks for the result when it has the token.
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.waiting[token] == own {
			delete(n.waiting, token)
			n.queue.Push(token)
			n.signal()
		}
	}()
	return nil
}

func (n *notifications) withdraw(token uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if own := n.waiting[token]; own != nil {
		delete(n.waiting, token)
		own.withdraw()
	}
}

// close queues the tokens that still wait. The rank has left the job, so all their events have fired.
func (n *notifications) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for token, own := range n.waiting {
		own.withdraw()
		n.queue.Push(token)
	}
	clear(n.waiting)
	n.closed = true
	n.signal()
}

// take moves tokens from the queue to room, and returns their number.
func (n *notifications) take(room []C.uint64_t) (taken int, closed bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for ; taken < len(room) && n.queue.Len() > 0; taken++ {
		room[taken] = C.uint64_t(n.queue.Pop())
	}
	if n.queue.Len() > 0 || n.closed {
		n.signal() // Another thread may be waiting too.
	}
	return taken, n.closed
}

//export goNotify
func goNotify(t *C.threadState, rt C.sluice_runtime, encoded *C.sluice_event, token C.uint64_t) C.sluice_code {
	c := begin(t, rt)
	id := c.event(encoded, "event")
	if c.err != nil {
		return c.refused()
	}
	return c.check(c.rank.notifications.add(c.rank.Core, id, uint64(token)))
}

//export goUnnotify
func goUnnotify(t *C.threadState, rt C.sluice_runtime, token C.uint64_t) C.sluice_code {
	c := begin(t, rt)
	if c.err == nil {
		c.rank.notifications.withdraw(uint64(token))
	}
	return c.check(c.err)
}

//export goNextNotified
func goNextNotified(t *C.threadState, rt C.sluice_runtime, tokens *C.uint64_t, capacity C.size_t, count *C.size_t, timeout C.double) C.sluice_code {
	c := begin(t, rt)
	room := list(&c, tokens, capacity, "tokens")
	if capacity == 0 {
		c.invalid("the capacity is 0; give room for at least one token")
	}
	need(&c, count, "count")
	ctx, cancel := c.contextWithin(timeout)
	defer cancel()
	if c.err != nil {
		return c.refused()
	}
	for n := &c.rank.notifications; ; {
		taken, closed := n.take(room)
		*count = C.size_t(taken)
		switch {
		case taken > 0:
			return C.SLUICE_OK
		case closed:
			return c.check(ops.ErrClosed)
		}
		if !progress.Receive(ctx, n.changed) {
			return c.end(fmt.Errorf("no event has fired: %w", ctx.Err()))
		}
	}
}
