package ops

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
)

// A Family is a root task, which no task spawned, and all its descendants. The root's event identifies it.
type Family struct {
	Rank   int32
	Number uint64
}

// A Worker lets a running task give up its -ll:cpu slot while it waits.
type Worker interface {
	// Suspend is called before a wait that ends with ctx at the latest. awaited is the awaited event, or zero.
	Suspend(ctx context.Context, on ledger.Wait, awaited event.ID)
	// Resume undoes one Suspend, and signals w once the task may go on.
	Resume(w *progress.Waiter)
}

// A Caller is a submitter of operations: either one running task, or all the rest of a rank's application. A task's
// context holds its Caller, under the *Core as the key.
type Caller struct {
	// unfinished counts its operations that hold places.
	unfinished int
	// overflowing is set while it has an operation beyond the limit, and hasOverflowed once one of those has ended.
	overflowing   atomic.Bool
	hasOverflowed bool
	// blocked holds its submits that wait at the limit, and overflowWait is its wait in AwaitOverflow.
	blocked             fifo.List[*wait]
	overflowWait        *wait
	inOldest, inDeepest fifo.Link[*Caller]
	refused             refusals

	Worker Worker
	Family Family
	// Depth counts the task's ancestors.
	Depth int64
}

// CallerOf returns the task of this rank that ctx belongs to, or nil. It needs no lock.
func (c *Core) CallerOf(ctx context.Context) *Caller {
	caller, _ := ctx.Value(c).(*Caller)
	return caller
}

func (c *Core) submitter(task *Caller) *Caller { return cmp.Or(task, &c.application) }
