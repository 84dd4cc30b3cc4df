package ops

import (
	"context"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
)

// A Family is a task that no task spawned, with all its descendants. It has that
// task's requester and number.
type Family struct {
	Rank   int32
	Number uint64
}

// A Worker is the scheduler's side of a running task.
type Worker interface {
	// Suspend says that the task is about to wait, so that another may run. It waits
	// until ctx ends, or for an event unless that is zero.
	Suspend(ctx context.Context, on ledger.Wait, awaited event.ID)
	// Resume undoes one Suspend, and signals w once the task may go on.
	Resume(w *progress.Waiter)
}

// A Caller is a submitter of operations: a running task, as the calls that it makes see
// it, or the rest of the application. A task's context gives it as the value whose key is
// the *Core.
type Caller struct {
	// unfinished counts its operations that have places, and overflowing is set while one
	// of those is beyond the limit. hasOverflowed is set once such a one has ended.
	unfinished    int
	overflowing   atomic.Bool
	hasOverflowed bool
	// applicants holds its submits that wait, and heldReturn is its wait in AwaitOverflow.
	applicants          fifo.List[*wait]
	heldReturn          *wait
	inOldest, inDeepest fifo.Link[*Caller]
	refused             refusals

	Worker Worker
	Family Family
	// Depth counts its ancestors.
	Depth int64
}

// CallerOf returns the task of this rank that ctx belongs to, or nil. It needs no
// lock.
func (c *Core) CallerOf(ctx context.Context) *Caller {
	caller, _ := ctx.Value(c).(*Caller)
	return caller
}

// submitter takes what CallerOf has returned.
func (c *Core) submitter(task *Caller) *Caller {
	if task != nil {
		return task
	}
	return &c.application
}
