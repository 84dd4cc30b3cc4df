package runtime

import (
	"context"

	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/counter"
)

// A Counter lets copies tell their destination that they have arrived. It belongs to the rank that made it, starts at
// zero and only grows. It is a plain value that can be sent to any rank, like a region.
//
// Copies are not ordered, but signals are: the signals that one rank submits for one counter are counted in the order
// in which their operations start. An operation starts when it is submitted, or with [After] when its preconditions
// have fired. So if a counter with one feeder has reached n, that feeder's first n copies are all visible. If it has
// several feeders, the count does not say whose copies those are.
type Counter struct{ id counter.ID }

// String returns a text such as "counter 3:1". Its wording may change.
func (c Counter) String() string { return c.id.String() }

// NewCounter returns a counter of this rank. The feeders are the ranks that will submit its signals, by [Signal] or
// [Runtime.Add], wherever the bytes come from. With none, every rank that is still in the job is a feeder. The label,
// which may be empty, names the counter in errors and in the watchdog's reports.
//
// The counter fails when an operation that was to signal it fails, or when a verdict cuts off any of its feeders. It
// then counts nothing more, and the waits for a higher count fail with that error.
func (rt *Runtime) NewCounter(label string, feeders ...int) (Counter, error) {
	id, err := rt.engine.Counters.New(label, ledger.Caller(), feeders)
	return Counter{id}, err
}

// Signal makes a copy, a fill or a reduction add 1 to a counter once all its bytes are visible. That includes
// CopyFields, CopyBlocks, Gather, Scatter and Plan.Start. The counter must belong to the destination's rank, and the
// calling rank must be one of its feeders. An operation takes one Signal. Any other kind of operation, such as a send, a
// collective or a task, fails with [ErrInvalid] as if a precondition had; follow it with [Runtime.Add] instead.
//
// If the operation fails, so does the counter, unless the call itself was refused with [ErrNotSubmitted] or [ErrLimit].
// Such a call did nothing, and can be repeated.
func Signal(c Counter) OpOption { return OpOption{counter: c.id, signals: true} }

// Add adds n to a counter of any rank, as a signal without any data. With [After] it does so once those events have
// fired, and passes on their failure as Signal does. It counts as an operation, and ctx is as for Copy. The event fires
// once the signal is on its way, which may be before it is counted.
func (rt *Runtime) Add(ctx context.Context, c Counter, n uint64, options ...OpOption) Event {
	s, after := rt.resolveWithoutSignal(ledger.Signal, options, make([]event.ID, 0, usualPreconditions))
	return Event{rt.engine.Counters.Add(ctx, c.id, n, after, s.Label)}
}

// Reached returns an event that fires once one of this rank's counters has reached at least n, and any [After] events
// have fired. Any rank can wait for the event or depend on it. Canceling it does not affect the counter.
//
// One unfinished wait for each counter never blocks. Any others count as operations, and ctx is as for Copy.
func (rt *Runtime) Reached(ctx context.Context, c Counter, n uint64, options ...OpOption) Event {
	s, after := rt.resolveWithoutSignal(ledger.CounterWait, options, make([]event.ID, 0, usualPreconditions))
	return Event{rt.engine.Counters.Reached(ctx, c.id, n, after, s.Label)}
}

// Count returns the present count of one of this rank's counters, which proves as much as [Runtime.Reached] does. If
// the counter has failed, Count returns its last count and the error.
func (rt *Runtime) Count(c Counter) (uint64, error) { return rt.engine.Counters.Count(c.id) }

// FreeCounter ends one of this rank's counters. Its unfinished waits fail with [ErrHandle]. So do later signals, except
// that a signal which crosses the news of the call is dropped. Close frees all counters.
func (rt *Runtime) FreeCounter(c Counter) error { return rt.engine.Counters.Free(c.id) }
