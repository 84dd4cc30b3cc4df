package counter

import (
	"context"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
)

// An add is an operation that is only a signal.
type add struct {
	ops.Op
	table    *Table
	owner    int
	amount   uint64
	pending  *Pending
	delivery Delivery
	inTable  fifo.Link[*add]
}

// Add adds an amount to a counter of any rank, once some events have fired. It takes the lock.
func (t *Table) Add(ctx context.Context, id ID, amount uint64, after []event.ID, label string) event.ID {
	t.node.Lock()
	defer t.node.FlushAndUnlock()
	f := t.Ready(id)
	if f != nil && t.core.SubmitError(t.rank, int(id.Rank)) == nil && t.core.Succeeded(after...) && ctx.Err() == nil {
		f.Add(amount)
		return event.ID{}
	}
	var ticket ops.Ticket
	err := t.Check(id)
	if err == nil {
		ticket, err = t.core.Admit(ctx, t.rank, int(id.Rank), 0)
	}
	if err != nil {
		err = err.In(ledger.Signal.WithLabel(label))
		t.Refused(id, err)
		return t.core.Failed(err)
	}
	a := t.spareAdds.Get()
	operation := t.core.Open(&a.Op, a, ledger.Signal, ticket)
	a.table, a.owner, a.amount, a.pending = t, int(id.Rank), amount, t.Expect(id, operation)
	a.Entry.Label, a.Entry.Span = label, ops.SpanOf(ctx)
	t.core.Launch(&a.Op, after)
	return operation
}

// Start implements ops.Body.
func (a *add) Start() {
	a.table.adds.Push(&a.inTable, a)
	a.table.Send(&a.delivery, a, a.Entry, a.owner, a.pending.Start(), a.amount)
}

// SignalSent implements Sender.
func (a *add) SignalSent(err *fault.Error) {
	a.table.adds.Remove(&a.inTable)
	if err != nil {
		err = err.In(a.Name())
	}
	a.table.core.Finish(&a.Op, err)
}

// Stop implements ops.Stopper.
func (a *add) Stop(err *fault.Error) { a.delivery.Stop(err) }

// Recycle implements ops.Body.
func (a *add) Recycle() { a.table.spareAdds.Put(a) }
