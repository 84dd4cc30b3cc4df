package ops

import (
	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
)

// A Body is the part of an operation that is specific to its kind.
type Body interface {
	// Start is called once every precondition has succeeded, and must lead to a call of Finish.
	Start()
	// Recycle is called last, whether or not Start was.
	Recycle()
}

// An Op is the part of an operation that every kind shares.
type Op struct {
	Entry *ledger.Entry

	core              *Core
	body              Body
	event             event.ID
	ticket            Ticket
	active, abandoned bool
	// If startsAnyway is set, Start is called even after a precondition has failed. If startsIfCanceled is set,
	// Cancel leaves it to the Body's Stop to end an operation that has not started.
	startsAnyway, startsIfCanceled bool

	// awaited counts the preconditions that have not fired, plus one until Launch. failure merges those that failed.
	awaited int
	failure *event.Failure
	watches []*event.Watch
	// firstWatch is the initial array of watches, so that the usual single precondition needs no allocation.
	firstWatch [1]*event.Watch
}

// Name identifies the operation in its errors.
func (op *Op) Name() string { return op.Entry.Describe().Name() }

// Open gives op an event and a ledger entry. The caller then completes the entry's Info and calls Launch. An operation
// with a zero Ticket needs no admission, and Drain does not wait for it.
func (c *Core) Open(op *Op, body Body, kind ledger.Kind, ticket Ticket) event.ID {
	id := c.events.New()
	op.Entry, op.core, op.body, op.event, op.ticket = c.Ledger.Open(), c, body, id, ticket
	op.abandoned = false
	op.awaited, op.watches = 1, op.watches[:0]
	for int(id.Slot) >= len(c.bySlot) {
		c.bySlot = append(c.bySlot, nil)
	}
	c.bySlot[id.Slot] = op
	op.Entry.Info = ledger.Info{}
	op.Entry.Kind, op.Entry.Requester, op.Entry.Number = kind, id.Rank, id.Number
	return id
}

// Launch starts op once all the events have fired. If one of them fails, op fails with the same error instead.
func (c *Core) Launch(op *Op, after []event.ID) {
	for _, id := range after {
		op.await(id)
	}
	if op.awaited > 1 {
		op.Entry.Set(ledger.Created, ledger.OnPrecondition, ledger.NoPeer)
	}
	op.Fired(nil)
}

func (op *Op) await(id event.ID) {
	c := op.core
	if c.events.Succeeded(id) {
		return
	}
	local := c.localize(id)
	if fired, failure := c.events.Result(local); fired {
		op.failure = c.mergeFailures(op.failure, failure)
		return
	}
	op.awaited++
	if op.watches == nil {
		op.watches = op.firstWatch[:0]
	}
	op.watches = append(op.watches, c.Watch(local, op))
	op.Entry.After = append(op.Entry.After, id.Ref())
}

// Fired implements event.Watcher for the operation's preconditions.
func (op *Op) Fired(failure *event.Failure) {
	op.failure = op.core.mergeFailures(op.failure, failure)
	op.awaited--
	switch {
	case op.awaited > 0:
	case op.failure != nil && !op.startsAnyway:
		op.core.finish(op, op.failure)
	default:
		op.SetActive(true)
		op.body.Start()
	}
}

// bodyBytes is about the size of the largest Body, which starts with its Op.
const bodyBytes = 1024

// Prefetch implements cpu.Prefetcher.
func (op *Op) Prefetch(own bool) {
	if own {
		cpu.PrefetchBytes(op, bodyBytes)
	} else {
		cpu.Prefetch(op.Entry)
	}
}

// A cancellation is deliberate, so newFailure marks it as observed and Close does not report it.
func newFailure(err *fault.Error) *event.Failure {
	if err == nil {
		return nil
	}
	return &event.Failure{Err: err, Observed: err.Code == fault.Canceled}
}

// Finish ends op, with an error or nil. Nothing may touch its memory afterwards.
func (c *Core) Finish(op *Op, err *fault.Error) { c.finish(op, newFailure(err)) }

// FinishUnsafe fails op because of other operations, which may access their memory until safe has fired.
func (c *Core) FinishUnsafe(op *Op, err *fault.Error, safe event.ID) {
	failure := newFailure(err)
	failure.Safe = safe
	c.finish(op, failure)
}

func (c *Core) finish(op *Op, failure *event.Failure) {
	id, ticket := op.event, op.ticket
	if failure != nil {
		op.Entry.Outcome.Err = failure.Err
	}
	if op.abandoned {
		delete(c.disowned, op)
		failure = nil // Abandon has already failed the first event, and id is that failure's Safe event.
	} else {
		c.bySlot[id.Slot] = nil
	}
	c.ended++
	op.SetActive(false)
	c.Ledger.Close(op.Entry)
	op.failure = nil
	op.body.Recycle()
	if id != (event.ID{}) {
		c.events.Fire(id, failure)
	}
	c.release(&ticket)
}

// Abandon fails the event of an operation that cannot be stopped yet. The failure's Safe event fires at the eventual
// Finish, when the operation can no longer touch its memory.
func (c *Core) Abandon(op *Op, err *fault.Error) {
	id := op.event
	failure := newFailure(err)
	c.Ledger.Abandon(op.Entry, ledger.Outcome{Err: err})
	c.bySlot[id.Slot] = nil
	op.abandoned = true
	op.event = c.events.New()
	failure.Safe = op.event
	c.events.Fire(id, failure)
}

// Abandoned reports whether Abandon has been called.
func (op *Op) Abandoned() bool { return op.abandoned }

// GiveUp abandons the operation. A Body that embeds its Op gets this half of Stopper from it.
func (op *Op) GiveUp(err *fault.Error) {
	if !op.abandoned {
		op.core.Abandon(op, err.In(op.Name()))
	}
}

// Disown releases the ticket of an abandoned operation that may never end, so that Close does not wait for it. It may
// be called more than once.
func (c *Core) Disown(op *Op) {
	op.SetActive(false)
	op.Entry.Raise(ledger.Disowned)
	ticket := op.ticket
	op.ticket = Ticket{}
	c.disowned[op] = struct{}{}
	if c.closing.Load() {
		c.failMemorySafeEvent(op)
	}
	c.release(&ticket)
}

// OpenSafeEvent opens op as one that is abandoned and disowned, and waits for a peer. It returns the Safe event, which
// fires at Finish or fails at Close.
func (c *Core) OpenSafeEvent(op *Op, body Body, kind ledger.Kind, peer int) event.ID {
	safe := c.Open(op, body, kind, Ticket{})
	c.bySlot[safe.Slot] = nil
	op.abandoned = true
	op.Entry.Set(ledger.Started, ledger.OnPeer, peer)
	c.Disown(op)
	return safe
}

var errNeverSafe = fault.New(fault.Closed, "the runtime closed before a failed operation's other end confirmed that it had stopped")

// failMemorySafeEvent fails the Safe event of a disowned operation, so that nothing waits for it during Close.
func (c *Core) failMemorySafeEvent(op *Op) {
	if id := op.event; id != (event.ID{}) {
		op.event = event.ID{}
		c.events.Fire(id, &event.Failure{Err: errNeverSafe, Observed: true})
	}
}
