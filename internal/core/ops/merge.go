package ops

import (
	"context"

	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
)

// A merge is an operation that only waits for its preconditions.
type merge struct{ Op }

func (m *merge) Start()   { m.core.finish(&m.Op, nil) }
func (m *merge) Recycle() { m.core.spareMerges.Put(m) }

// Merge returns an event that fires once all of n events have. It takes the lock.
func (c *Core) Merge(ctx context.Context, n int, at func(i int) event.ID) event.ID {
	for n > 0 && c.events.Succeeded(at(n-1)) {
		n--
	}
	if n == 0 {
		return event.ID{}
	}
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	ticket, err := c.Admit(ctx, c.Node.Rank(), c.Node.Rank(), 0)
	if err != nil {
		return c.Failed(err.In("merge"))
	}
	return c.merge(ticket, n, at)
}

func (c *Core) merge(ticket Ticket, n int, at func(i int) event.ID) event.ID {
	m := c.spareMerges.Get()
	id := c.Open(&m.Op, m, ledger.Merge, ticket)
	for i := range n {
		m.await(at(i))
	}
	c.Launch(&m.Op, nil)
	return id
}

// mergeFailures returns one failure in place of two, either of which may be nil. The result has the first one's error,
// and its Safe event fires once both of theirs have.
func (c *Core) mergeFailures(first, second *event.Failure) *event.Failure {
	if first == nil {
		return second
	}
	if second == nil || second == first {
		return first
	}
	// Mark the second failure as observed, so that Close does not report it too.
	second.Observed = true
	if second.Safe == (event.ID{}) || second.Safe == first.Safe {
		return first
	}
	safes := [...]event.ID{first.Safe, second.Safe}
	safe := c.merge(Ticket{}, len(safes), func(i int) event.ID { return safes[i] })
	both := &event.Failure{Err: first.Err, Safe: safe, Observed: first.Observed}
	first.Observed = true
	return both
}
