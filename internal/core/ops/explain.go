package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/watchdog"
)

// maxChainSteps is how many preconditions in a row an explanation follows.
const maxChainSteps = 1000

// A waitChain explains why an operation is unfinished. first depends on root, and steps counts the preconditions that
// lead there.
type waitChain struct {
	first, root watchdog.Operation
	steps       int
}

func (op *Op) waitChain() waitChain {
	c := waitChain{first: op.Entry.Describe()}
	for next := op.firstPrecondition(); next != nil && c.steps < maxChainSteps; next = op.firstPrecondition() {
		op = next
		c.steps++
	}
	c.root = op.core.Ledger.Describe(op.Entry)
	return c
}

// firstPrecondition returns the operation of op's first precondition that has not fired, or nil.
func (op *Op) firstPrecondition() *Op {
	for _, watch := range op.watches {
		if watch.Pending(op) {
			return op.core.inSlot(watch.Slot())
		}
	}
	return nil
}

func (c waitChain) String() string {
	root := c.root.String() // For a wait on a counter, a peer or credit, this already says what it is for.
	if c.root.Wait != watchdog.WaitCounter && c.root.Wait != watchdog.WaitPeer && c.root.Wait != watchdog.WaitCredit {
		backlog := watchdog.Backlog{Wait: c.root.Wait}
		if c.root.Peer >= 0 {
			backlog.Peers = []int{c.root.Peer}
		}
		root += ": " + backlog.Waiting()
	}
	switch c.steps {
	case 0:
		return root
	case 1:
		return c.first.Name() + ", which comes after " + root
	}
	return fmt.Sprintf("%s, which comes %d operations after %s", c.first.Name(), c.steps, root)
}

// An interruptedError is the error of a wait whose context has ended. Its text is built only on demand, since a
// program may poll with short timeouts.
type interruptedError struct {
	cause   error
	awaited waitChain
}

func (e *interruptedError) Unwrap() error { return e.cause }
func (e *interruptedError) Error() string {
	return fmt.Sprintf("%v while waiting for %v", e.cause, e.awaited)
}

// interrupted returns the error of a wait for n events whose context has ended. It takes the lock.
func (c *Core) interrupted(ctx context.Context, n int, at func(i int) event.ID) error {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	for i := range n {
		op := c.pending(at(i))
		if p := c.proxies[at(i)]; p != nil {
			op = &p.Op
		}
		if op != nil {
			err := &interruptedError{cause: ctx.Err(), awaited: op.waitChain()}
			if errors.Is(err, context.Canceled) {
				c.unsubscribeIfUnwatched(op.body)
			}
			return err
		}
	}
	return ctx.Err()
}
