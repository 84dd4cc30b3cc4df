// Package ops holds what every kind of operation shares. Unless they say otherwise, its methods need the rank's lock.
//
// An operation passes through these stages:
//
//  1. It is admitted under -ll:inflight (admit.go, allowance.go, overflow.go), or refused (refuse.go).
//  2. It gets an event and a ledger entry, and waits for its preconditions (op.go), which may be other ranks' events
//     (remote.go). Its Body then does the work, unless it is canceled (cancel.go).
//  3. It finishes, and its event wakes the goroutines that wait for it (wait.go, explain.go).
//
// Merges (merge.go), user events (userevent.go) and triggers (trigger.go) are operations with no other work. A verdict
// fails operations (verdict.go, confirm.go), and Close waits for them (drain.go). matched.go serves sends and receives.
package ops

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/net/wire"
)

// One verdict may fail every operation in flight, so the event table remembers that many failures plus spareFailures.
const spareFailures = 4096

// ErrClosed is the error of anything that is asked of a rank after Close.
var ErrClosed = fault.New(fault.Closed, "the runtime is closed; submit all work before calling Close")

// A Core runs the operations of one rank.
type Core struct {
	Node   *progress.Node
	Ledger *ledger.Ledger

	incarnations []uint32
	events       *event.Table
	// bySlot holds the unfinished operations, by the slot of their event.
	bySlot []*Op

	// submitQueues has a queue for each pair of ranks with blocked submits, none of which fits the allowance now.
	submitQueues []*submitQueue
	tasksWaiting int
	runaways     runaways

	// Every operation writes the next group of fields. They are adjacent so that few cache lines have to follow the
	// lock from core to core.

	allowance allowance
	// open counts the admitted operations that are unfinished, active those of them that are under way here, and serving
	// the work that is under way for other ranks. changes grows when any count changes, and ended when an operation ends.
	open, active, serving int
	changes, ended        uint64
	// application is the submitter of every operation that no task submits.
	application Caller

	overflow overflow
	// frameBalance holds, for each rank, the frames that CountSent has counted less those that CountReceived has.
	frameBalance []int64
	drainWaiter  *progress.Waiter
	disowned     map[*Op]struct{}

	// labels interns the labels that other ranks send.
	labels        map[string]string
	proxies       map[event.ID]*proxy
	subscriptions map[subscriber]*subscription
	// triggers holds the triggers that wait for another rank's answer, by their number.
	triggers map[uint64]*trigger

	// These fields are read without the lock. Once every operation must fail, haltErr is set and halted is closed.
	// rankErrs holds the error for each rank that a verdict has cut off from this one.
	closing  atomic.Bool
	haltErr  atomic.Pointer[fault.Error]
	rankErrs []atomic.Pointer[fault.Error]
	halted   chan struct{}

	verdicts []*Verdict
	// linkVerdicts holds only the verdicts on links. Copies scan it instead of verdicts, which can grow without limit.
	linkVerdicts []*Verdict
	onVerdict    []func(*Verdict)
	remoteErrors pendingRemoteErrors
	// evicted holds the ranks that are out of the job, or all others if this rank is. dead holds those that exited.
	evicted, dead []int
	// confirmed holds what each other rank has confirmed (confirm.go).
	confirmed map[int]ledger.Confirmations
	onRecheck []func()
	// onNothingLeft holds the functions that FailAwaitedUserEvents calls.
	onNothingLeft []func()

	spareWaits         fifo.FreeList[wait]
	spareQueues        fifo.FreeList[submitQueue]
	spareMerges        fifo.FreeList[merge]
	spareProxies       fifo.FreeList[proxy]
	spareSubscriptions fifo.FreeList[subscription]
}

// NewCore returns a Core. limit is the value of -ll:inflight.
func NewCore(node *progress.Node, l *ledger.Ledger, incarnations []uint32, limit int) *Core {
	c := &Core{
		Node: node, Ledger: l, incarnations: incarnations,
		events:    event.NewTable(node.Rank(), incarnations[node.Rank()], limit+limit/2+spareFailures),
		allowance: allowance{self: int32(node.Rank()), limit: int32(limit), byRank: make([]int32, node.Ranks()), extras: map[pair]int32{}},
		overflow:  overflow{limit: int32(limit), capacity: overflowPlaces, byFamily: map[Family]int32{}, onPace: func(int) {}},
		runaways:  runaways{families: map[Family]bool{}}, frameBalance: make([]int64, node.Ranks()),
		disowned: map[*Op]struct{}{}, labels: map[string]string{}, confirmed: map[int]ledger.Confirmations{},
		proxies: map[event.ID]*proxy{}, subscriptions: map[subscriber]*subscription{}, triggers: map[uint64]*trigger{},
		rankErrs: make([]atomic.Pointer[fault.Error], node.Ranks()), halted: make(chan struct{}),
	}
	node.Handle(wire.Subscribe, c.onSubscribe)
	node.Handle(wire.Trigger, c.onTrigger)
	node.Handle(wire.Bind, c.onBind)
	node.Handle(wire.Fire, c.onFire)
	node.Handle(wire.Fired, c.onFired)
	node.Handle(wire.Cancel, c.onCancel)
	return c
}

// Failed returns an event that has failed.
func (c *Core) Failed(err *fault.Error) event.ID { return c.FailedWith(&event.Failure{Err: err}) }

// FailedWith is Failed for a caller that keeps the failure, to see whether it has been observed.
func (c *Core) FailedWith(failure *event.Failure) event.ID {
	id := c.events.New()
	failure.Refused = id
	c.events.Fire(id, failure)
	return id
}

// Refusal returns the error of a call that has just returned id, if the call was refused, and counts that as waiting
// for it. It takes the lock only if the event has failed.
func (c *Core) Refusal(id event.ID) error {
	if !c.events.MayHaveFailed(id) {
		return nil
	}
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	_, failure := c.events.Result(id)
	if failure == nil || failure.Refused != id {
		return nil
	}
	failure.Observed = true
	return failure
}

// Fired reports whether an event of this rank has fired, and does not count as waiting for it. It takes the lock.
func (c *Core) Fired(id event.ID) bool {
	if c.events.Succeeded(id) {
		return true
	}
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	fired, _ := c.events.Result(id)
	return fired
}

// Succeeded reports whether all the events are known to have succeeded. It needs no lock.
func (c *Core) Succeeded(ids ...event.ID) bool {
	for _, id := range ids {
		if !c.events.Succeeded(id) {
			return false
		}
	}
	return true
}

// Unobserved returns the first failure that the application has not waited for, or nil.
func (c *Core) Unobserved() *event.Failure { return c.events.Unobserved() }

// pending returns the unfinished operation of this rank whose event is id, or nil.
func (c *Core) pending(id event.ID) *Op {
	if op := c.inSlot(id.Slot); op != nil && op.event == id {
		return op
	}
	return nil
}

func (c *Core) inSlot(slot uint32) *Op {
	if int(slot) < len(c.bySlot) {
		return c.bySlot[slot]
	}
	return nil
}

// findEvents returns the events of the unfinished operations that match. Unlike an *Op, an event stays valid while the
// caller ends the operations one by one, which may end or start others.
func (c *Core) findEvents(match func(*Op) bool) (ids []event.ID) {
	for _, op := range c.bySlot {
		if op != nil && match(op) {
			ids = append(ids, op.event)
		}
	}
	return ids
}

// Incarnation returns the number that tells a rank's handles from those of other jobs. It needs no lock.
func (c *Core) Incarnation(rank int) uint32 { return c.incarnations[rank] }

// checkOwner returns an error for an event that no rank of this job made.
func (c *Core) checkOwner(id event.ID) *fault.Error {
	if owner := int(id.Rank); owner < 0 || owner >= len(c.incarnations) || id.Incarnation != c.incarnations[owner] {
		return event.Foreign(id)
	}
	return nil
}
