// Package ops holds what every kind of operation shares: admission, an event,
// preconditions on events of any rank, a ledger entry, and the effect of a
// verdict. Unless they say otherwise, its methods need the progress.Node's lock.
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

// spareFailures is how many more failures are remembered than there can be
// operations in flight, all of which one verdict may fail.
const spareFailures = 4096

// A Core runs the operations of one rank.
type Core struct {
	Node   *progress.Node
	Ledger *ledger.Ledger

	incarnations []uint32
	events       *event.Table
	// bySlot holds the unfinished operations, by the slot of their event.
	bySlot []*Op

	// applicants has a queue for each pair of ranks with submits that wait. None of those
	// fits at present. tasksWaiting counts the waits of tasks at the limit.
	applicants   []*applicantQueue
	tasksWaiting int
	runaways     runaways

	// Every operation writes the next fields, so they lie together: each further cache line
	// would have to follow the lock from core to core.

	allowance allowance
	// open counts the tickets, and active those of operations that are under way. serving
	// counts what is under way here for others. changes grows whenever any of them changes,
	// and ended whenever an operation ends.
	open, active, serving int
	changes, ended        uint64
	// application submits whatever no task does.
	application Caller

	overflow overflow
	// See Lull for notes.
	notes []int64
	// drainer is the wait of Drain.
	drainer  *progress.Waiter
	disowned map[*Op]struct{}

	labels  map[string]string
	proxies map[event.ID]*proxy
	// triggers holds those that wait for an answer, by number.
	triggers map[uint64]*trigger

	// closing, halted and barred are read without the lock.
	closing atomic.Bool
	halted  atomic.Pointer[fault.Error]
	barred  []atomic.Pointer[fault.Error]
	// hasHalted is closed by the ruling that sets halted.
	hasHalted chan struct{}

	gone    []int
	rulings []*fault.Error
	hearsay hearsay
	onRule  []func(*Verdict)

	confirmations confirmations
	// subscriptions holds the waits of other ranks for events of this one.
	subscriptions map[subscriber]*subscription

	spareWaits         fifo.FreeList[wait]
	spareQueues        fifo.FreeList[applicantQueue]
	spareMerges        fifo.FreeList[merge]
	spareProxies       fifo.FreeList[proxy]
	spareSubscriptions fifo.FreeList[subscription]
}

// NewCore returns a Core that admits limit operations at a time.
func NewCore(node *progress.Node, book *ledger.Ledger, incarnations []uint32, limit int) *Core {
	c := &Core{
		Node: node, Ledger: book, incarnations: incarnations,
		events:    event.NewTable(node.Rank(), incarnations[node.Rank()], limit+limit/2+spareFailures),
		allowance: allowance{self: int32(node.Rank()), limit: int32(limit), byRank: make([]int32, node.Ranks()), extras: map[pair]int32{}},
		overflow:  overflow{limit: int32(limit), capacity: overflowPlaces, byFamily: map[Family]int32{}, onPace: func(int) {}},
		runaways:  runaways{families: map[Family]bool{}}, notes: make([]int64, node.Ranks()),
		disowned: map[*Op]struct{}{}, proxies: map[event.ID]*proxy{}, triggers: map[uint64]*trigger{},
		labels: map[string]string{}, hasHalted: make(chan struct{}),
		barred: make([]atomic.Pointer[fault.Error], node.Ranks()),
	}
	c.subscriptions = map[subscriber]*subscription{}
	node.Handle(wire.Subscribe, c.onSubscribe)
	node.Handle(wire.Trigger, c.onTrigger)
	node.Handle(wire.Bind, c.onBind)
	node.Handle(wire.Fire, c.onFire)
	node.Handle(wire.Fired, c.onFired)
	node.Handle(wire.Cancel, c.onCancel)
	return c
}

// ErrClosed is the error of whatever is asked of a rank after Close.
var ErrClosed = fault.New(fault.Closed, "the runtime is closed; submit all work before calling Close")

// Failed returns an event that has failed.
func (c *Core) Failed(err *fault.Error) event.ID {
	id := c.events.New()
	c.events.Fire(id, &event.Failure{Err: err})
	return id
}

// Succeeded reports whether all the events are known to have succeeded. It needs
// no lock.
func (c *Core) Succeeded(ids ...event.ID) bool {
	for _, id := range ids {
		if !c.events.Succeeded(id) {
			return false
		}
	}
	return true
}

// pending returns the unfinished operation of this rank whose event is id, or nil.
func (c *Core) pending(id event.ID) *Op {
	if int(id.Slot) < len(c.bySlot) {
		if op := c.bySlot[id.Slot]; op != nil && op.event == id {
			return op
		}
	}
	return nil
}

// foreign refuses an event that no rank of this job made.
func (c *Core) foreign(id event.ID) *fault.Error {
	if owner := int(id.Rank); owner < 0 || owner >= len(c.incarnations) || id.Incarnation != c.incarnations[owner] {
		return event.Foreign(id)
	}
	return nil
}

// Unobserved returns the first failure that nobody has waited for, or nil.
func (c *Core) Unobserved() *event.Failure { return c.events.Unobserved() }
