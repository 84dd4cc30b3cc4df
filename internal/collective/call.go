package collective

import (
	"cmp"
	"fmt"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/collective/plan"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/watchdog"
)

// A call is one collective on one rank. It implements ops.Body and ops.Stopper.
//
// What it does after an exchange depends only on that exchange's result, which is the same on all members. So they all
// have the same exchanges. A member that has failed still takes part in the next one, which fails the call everywhere.
type call struct {
	op ops.Op
	exchange
	inEngine fifo.Link[*call]
	callState
}

// callState is the part of a call that starts afresh when the call is reused.
type callState struct {
	// name describes the call, and must be the same on all members. label is the application's.
	name, label string
	shape       plan.Shape
	own         buffers
	// values is nil for a call on regions.
	values *valueCall

	// first is the group's channel. later is the call's own, or nil while it has needed none.
	first, later *channel
	// give adds this member's part to the next exchange, when that begins. then is what follows the exchange, and
	// onStart is what waits for the preconditions.
	give, then, onStart func(*call)
	// state, wait and peer are what the ledger shows once the call has started.
	state ledger.State
	wait  ledger.Wait
	peer  int

	started, mismatchReported bool
	// batched is set for a named barrier, whose first exchange may begin late.
	batched bool
	// eager is set while the data is to travel in the steps, and triedEager once that has proved impossible.
	eager, triedEager bool
	// eagerBytes is the present exchange's share of Engine.eagerBytes.
	eagerBytes int64
	// exposed is set once other members may have the handles of the application's regions.
	exposed bool
	// failure is this member's own failure, and result is the call's.
	failure, result *fault.Error
	transfer        *transfer
}

// buffers are a member's regions. One that the member does not have is zero.
type buffers struct {
	src, dst datapath.End
	inPlace  bool
}

// launch starts a call whose name, shape, regions and eager are set. It needs the lock.
func (e *Engine) launch(s *callState, g *Group, ticket ops.Ticket, info *callInfo, after []event.ID) event.ID {
	c := e.spareCalls.Get()
	c.callState, c.engine, c.group, c.validDuringClose = *s, e, g, info.validDuringClose
	c.first = e.channel(g.id)
	c.first.users++
	e.calls.Push(&c.inEngine, c)
	id := e.core.Open(&c.op, c, ledger.Collective, ticket)
	c.op.Entry.Label, c.op.Entry.Span, c.op.Entry.Detail = cmp.Or(c.label, c.name), info.span, info.detail
	c.show(ledger.Ready, ledger.OnMember, ledger.NoPeer)
	e.core.LaunchAlways(&c.op, after)
	c.offer()
	return id
}

// A callInfo is what launch needs to know of a call's submitter.
type callInfo struct {
	detail           *ledger.Detail
	span             ledger.Span
	validDuringClose bool
}

// Start implements ops.Body.
func (c *call) Start() {
	c.started = true
	c.failure = cmp.Or(c.failure, c.op.PreconditionError())
	c.op.Entry.Set(c.state, c.wait, c.peer)
	if c.onStart != nil {
		c.onStart(c)
	}
}

// whenStarted calls f once the preconditions have fired.
func (c *call) whenStarted(f func(*call)) {
	if c.started {
		f(c)
	} else {
		c.onStart = f
	}
}

// show records what the call waits for.
func (c *call) show(state ledger.State, wait ledger.Wait, peer int) {
	c.state, c.wait, c.peer = state, wait, peer
	if c.started {
		c.op.Entry.Set(state, wait, peer)
	}
}

// Stop implements ops.Stopper. The call goes on to its next exchange, to tell the other members.
func (c *call) Stop(err *fault.Error) {
	c.failure = cmp.Or(c.failure, err)
	if c.transfer != nil {
		c.transfer.advance()
	} else {
		c.engine.core.SkipPreconditions(&c.op)
	}
}

// GiveUp implements ops.Stopper.
func (c *call) GiveUp(err *fault.Error) {
	if !c.op.Abandoned() {
		c.engine.core.Abandon(&c.op, c.named(err))
	}
}

func (c *callState) named(err *fault.Error) *fault.Error {
	if err != nil && c.label != "" {
		return err.In(fmt.Sprintf("%s %q", c.name, c.label))
	}
	return err.In(c.name)
}

// exchangeThen queues the call's next exchange. give may be nil.
func (c *call) exchangeThen(give, then func(*call)) {
	ch := c.first
	if c.then != nil {
		ch = c.ownChannel()
	}
	c.reset()
	c.give, c.then = give, then
	ch.queue.Push(c)
	if c.batched && ch == c.first {
		c.engine.advanceLater(ch)
	} else {
		c.engine.advance(ch)
	}
}

// ownChannel returns the channel for the exchanges after the first. Its id comes from the first one's result.
func (c *call) ownChannel() *channel {
	if c.later == nil {
		const odd = 0x9e3779b97f4a7c15
		c.later = c.engine.channel(c.group.id + c.number*odd)
		c.later.owner = c
		c.later.users++
		c.validDuringClose = true // Every member has made the call.
	}
	return c.later
}

// advanceExchange begins the queued exchange if necessary, and reports whether it has ended.
func (c *call) advanceExchange(ch *channel) bool {
	if c.callers[0].call == "" {
		rank := c.engine.node.Rank()
		c.callers[0], c.number, c.value = caller{rank: int32(rank), call: c.name}, c.op.Entry.Number, c.engine.buffers.get()
		if c.give != nil && c.failure == nil {
			c.give(c)
		}
		if c.failure != nil {
			c.err = c.failure.In(fmt.Sprint("rank ", rank))
		}
	}
	done := c.advance(ch)
	if !done {
		c.show(ledger.Started, ledger.OnMember, c.awaited)
	}
	return done
}

// exchanged goes on after an exchange. The error is that of a verdict which has ended the exchange.
func (c *call) exchanged(verdict *fault.Error) {
	c.engine.eagerBytes -= c.eagerBytes
	c.eagerBytes = 0
	c.op.Entry.Agreed.Store(c.op.Entry.Number)
	switch err := c.err; {
	case verdict != nil:
		c.source.Release()
		c.destination.Release()
		c.endAfterVerdict(verdict)
	case err != nil:
		c.engine.core.AfterLocalVerdict(err, func() { c.end(err) })
	default:
		c.then(c)
	}
}

// offer has the exchange in which each member gives its data, or else the handles of its regions.
func (c *call) offer() { c.exchangeThen((*call).giveOffer, (*call).offered) }

func (c *call) giveOffer() {
	switch {
	case !c.started:
		c.lacks = notReady
	case c.eager:
		c.giveData()
	default:
		c.giveRegions()
	}
}

func (c *call) offered() {
	switch {
	case c.lacks&notReady != 0:
		c.whenStarted((*call).offer)
	case c.lacks&notEager != 0 && c.values != nil:
		c.eager, c.triedEager = false, true
		c.exchangeThen((*call).giveValueSize, (*call).allocateValues)
	case c.lacks&notEager != 0:
		c.eager, c.triedEager = false, true
		c.offer()
	case c.eager:
		c.takeData()
	default:
		c.takeRegions()
	}
}

// compareCounts has an exchange that fails an AllToAllV if some member expects another number of bytes than it is sent.
// sent returns what a member sends to this one.
func (c *call) compareCounts(sent func(member int) int64, then func(*call)) {
	var give func(*call)
	for member, rank := range c.group.ranks {
		if _, expected := c.shape.DstBlock(member); expected != sent(member) {
			self := c.engine.node.Rank()
			callers := [2]caller{
				{rank: int32(rank), call: fmt.Sprintf("%s to send %d B to rank %d", c.name, sent(member), self)},
				{rank: int32(self), call: fmt.Sprintf("%s to receive %d B from rank %d", c.name, expected, rank)},
			}
			give = func(c *call) { c.callers = callers }
			break
		}
	}
	c.op.Entry.Agreed.Store(0)
	c.exchangeThen(give, then)
}

// reportMismatch asks the watchdog for a verdict. The call stays unfinished until then, so that the report can say
// which rank called what, and is printed before the application can exit.
func (c *call) reportMismatch() {
	if c.mismatchReported {
		return
	}
	c.mismatchReported = true
	c.exposed = false // No member begins a transfer without the agreement of all.
	c.show(ledger.Started, ledger.OnMember, ledger.NoPeer)
	c.engine.core.SkipPreconditions(&c.op)
	c.engine.reportFinding(snapshot.Finding{
		Cause: watchdog.CollectiveMismatch, Group: c.group.description.String(), Evidence: c.describeMismatch(),
		Culprits: snapshot.Union([]int{int(c.callers[0].rank)}, []int{int(c.callers[1].rank)}),
	})
}

// end ends a call whose regions no member accesses any more.
func (c *call) end(err *fault.Error) {
	c.result = err
	if c.started {
		c.finish()
		return
	}
	c.onStart = (*call).finish
	c.engine.core.SkipPreconditions(&c.op)
}

func (c *call) finish() {
	c.releaseTransfer()
	if c.values != nil {
		c.releaseValues()
	}
	c.engine.core.FinishOrInherit(&c.op, c.named(c.result))
}

// Recycle implements ops.Body.
func (c *call) Recycle() {
	e := c.engine
	e.calls.Remove(&c.inEngine)
	c.reset()
	e.leave(c.first)
	e.leave(c.later)
	c.callState = callState{}
	e.spareCalls.Put(c)
}
