package progress

import (
	"context"
	"sync/atomic"
	"time"
)

// InterruptInterval is how often a wait asks whether it has been interrupted.
const InterruptInterval = 100 * time.Millisecond

// An Interruptible is the context of a caller that cannot be told to stop, but must be asked, on its own thread. Python
// is one: it runs its signal handlers only when its main thread lets it.
//
// Its Done channel does not close at an interrupt, so it is only for waits that end in Node.Await or Receive.
type Interruptible struct {
	context.Context
	// Ask reports whether the caller wants to stop waiting. It is called without the lock, and may call Sluice.
	Ask         func() bool
	interrupted atomic.Bool
}

type interruptibleKey struct{}

// Err returns context.Canceled after an interrupt.
func (c *Interruptible) Err() error {
	if c.interrupted.Load() {
		return context.Canceled
	}
	return c.Context.Err()
}

// Value implements context.Context.
func (c *Interruptible) Value(key any) any {
	if key == (interruptibleKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// Receive waits until it can receive from ready or until ctx ends, and reports whether it received. If ctx derives from an
// Interruptible, it asks that meanwhile.
func Receive(ctx context.Context, ready <-chan struct{}) bool {
	var ticks <-chan time.Time
	c, _ := ctx.Value(interruptibleKey{}).(*Interruptible)
	if c != nil {
		ticker := time.NewTicker(InterruptInterval)
		defer ticker.Stop()
		ticks = ticker.C
	}
	for {
		select {
		case <-ready:
			return true
		case <-ctx.Done():
			return false
		case <-ticks:
			if c.Ask() {
				c.interrupted.Store(true)
				return false
			}
		}
	}
}
