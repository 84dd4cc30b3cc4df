package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/watchdog"
)

// longestChain is how many preconditions in a row an explanation follows.
const longestChain = 1000

// A chain is an unfinished operation, and what it waits for in the end, steps further on.
type chain struct {
	first, root watchdog.Operation
	steps       int
}

func (op *Op) chain() chain {
	c := chain{first: op.Entry.Describe()}
	for next := op.firstPrecondition(); next != nil && c.steps < longestChain; next = op.firstPrecondition() {
		op = next
		c.steps++
	}
	c.root = op.core.Ledger.Describe(op.Entry)
	return c
}

func (c *chain) String() string {
	switch c.steps {
	case 0:
		return describeWait(c.root)
	case 1:
		return c.first.Name() + ", which comes after " + describeWait(c.root)
	}
	return fmt.Sprintf("%s, which comes %d operations after %s", c.first.Name(), c.steps, describeWait(c.root))
}

// A gaveUpError is a wait that its context ended. It is put into words only on demand,
// since a program may poll with short timeouts.
type gaveUpError struct {
	cause   error
	awaited chain
}

func (e *gaveUpError) Unwrap() error { return e.cause }
func (e *gaveUpError) Error() string {
	return fmt.Sprintf("%v while waiting for %v", e.cause, &e.awaited)
}

// describeWait reads as "copy 0:7 (requested by rank 0), ...: on the way to rank 1".
func describeWait(op watchdog.Operation) string {
	if op.Wait == watchdog.WaitPeer || op.Wait == watchdog.WaitCredit {
		return op.String()
	}
	backlog := watchdog.Backlog{Wait: op.Wait}
	if op.Peer >= 0 {
		backlog.Peers = []int{op.Peer}
	}
	return op.String() + ": " + backlog.Waiting()
}

// gaveUp returns the error of a wait for n events whose context has ended. It takes the lock.
func (c *Core) gaveUp(ctx context.Context, n int, at func(i int) event.ID) error {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	for i := range n {
		op := c.pending(at(i))
		if p := c.proxies[at(i)]; p != nil {
			op = &p.Op
		}
		if op != nil {
			err := &gaveUpError{cause: ctx.Err(), awaited: op.chain()}
			if errors.Is(err, context.Canceled) {
				c.noteCanceledWait(op.body)
			}
			return err
		}
	}
	return ctx.Err()
}

// firstPrecondition returns the operation behind the first that has not fired, or nil.
func (op *Op) firstPrecondition() *Op {
	if op.awaited == 0 {
		return nil
	}
	for _, watch := range op.watches {
		if slot := int(watch.Slot()); watch.Awaited(op) != 0 && slot < len(op.core.bySlot) {
			return op.core.bySlot[slot]
		}
	}
	return nil
}
