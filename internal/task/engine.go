// Package task runs registered functions on any rank.
//
// A task passes through these stages:
//
//  1. Spawn (spawn.go) admits it, and it waits for its preconditions.
//  2. If it is for another rank it waits for credit, or for room if it is large
//     (room.go), and is sent (send.go). That rank takes it in (serve.go).
//  3. It waits in a queue (queue.go) for a worker (worker.go), and runs (run.go).
//  4. Its result goes back, and fires its event.
package task

import (
	"context"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// An Engine spawns and runs the tasks of one rank. The progress.Node's lock guards it.
type Engine struct {
	core *ops.Core
	node *progress.Node
	// base is the parent of every task's context.
	base  context.Context
	onGPU OnGPU

	// started holds the spawns whose preconditions were met.
	started   fifo.List[*spawn]
	spare     fifo.FreeList[spawn]
	spareRuns fifo.FreeList[run]
	// contexts holds new ones. They are made several at a time, which costs little more than one.
	contexts []taskContext
	// partners has what concerns each other rank, from its first use.
	partners []*partner

	room  room
	queue queue
	crew  crew
}

// A partner is another rank, as a place to run tasks and as a source of them.
type partner struct {
	peer *link.Peer
	// unsent holds the spawns that wait for credit, roots and nested ones.
	unsent [2]fifo.Ranked[*spawn]
	// askedForRoom is set until the answer comes. wantsRoom is the unsent spawn that the room
	// is for, or nil if that has been recalled.
	askedForRoom bool
	wantsRoom    *spawn
	// request is the room that it has asked this rank for, and reservation the room that it has.
	request     roomRequest
	reservation reservation
	// sent and served hold the tasks that await a result, by their requester's number.
	sent   map[uint64]*spawn
	served map[uint64]*run
	// resultBytes counts the long results that are on their way to it. While there
	// are too many, its tasks wait in held.
	resultBytes int
	held        fifo.List[*run]
	// closed is set once a verdict has closed the link to it.
	closed bool
}

// OnGPU calls f with a GPU's context current, and returns once the work that f has
// queued has finished.
type OnGPU func(ctx context.Context, ordinal int, f func(context.Context)) error

// NewEngine returns an Engine that runs a number of tasks at a time, with contexts
// that derive from base. Call it before the core's node starts.
func NewEngine(base context.Context, core *ops.Core, workers int, onGPU OnGPU) *Engine {
	e := &Engine{core: core, node: core.Node, base: base, onGPU: onGPU, partners: make([]*partner, core.Node.Ranks())}
	e.crew.slots = workers
	const longest = MaxValueBytes + wire.MaxBodyBytes
	e.node.Handle(wire.Spawn, func(from *link.Peer, body []byte) error { return e.onSpawn(from, wire.Spawn, body) })
	e.node.HandleMessages(wire.LongSpawn, longest, func(from *link.Peer, body []byte) error { return e.onSpawn(from, wire.LongSpawn, body) })
	e.node.Handle(wire.AskRoom, e.onAskRoom)
	e.node.Handle(wire.Room, e.onRoom)
	e.node.HandleItems(wire.LargeSpawn, e.openLargeSpawn)
	e.node.Handle(wire.ReturnRoom, e.onReturnRoom)
	e.node.Handle(wire.Result, func(from *link.Peer, body []byte) error { return e.onResult(from, body, false) })
	e.node.HandleMessages(wire.LongResult, longest, func(from *link.Peer, body []byte) error { return e.onResult(from, body, true) })
	e.node.Handle(wire.StopTask, e.onStop)
	for _, class := range []wire.Class{wire.RootTask, wire.NestedTask} {
		e.node.OnCredit(class, func(p *link.Peer) { e.partner(p.Rank()).sendQueued(class) })
	}
	core.OnVerdict(e.rule)
	core.OnPace(func(tasks int) {
		e.queue.rootsLetThrough = tasks
		e.dispatch()
	})
	core.OnRecheck(e.review)
	return e
}

func (e *Engine) partner(rank int) *partner {
	if e.partners[rank] == nil {
		e.partners[rank] = &partner{peer: e.node.Peer(rank), sent: map[uint64]*spawn{}, served: map[uint64]*run{}}
	}
	return e.partners[rank]
}

// rule stops the tasks that a ruling hits. A function that is running cannot be
// stopped, so its event fails now, and says that its memory is not safe yet.
//
// No spawn is reused meanwhile, since that takes a submit.
func (e *Engine) rule(r *ops.Verdict) {
	self := e.node.Rank()
	e.crew.paused = true
	for rank, p := range e.partners {
		if p != nil && r.Affects(self, rank) {
			for _, t := range p.served {
				t.entry.Raise(ledger.Disowned)
				t.setActive(false)
				t.stop(r.Err)
			}
		}
	}
	hit := func(s *spawn) bool { return s.inStarted.Listed() && r.Affects(self, s.target) }
	for _, s := range e.started.Values() {
		if hit(s) {
			s.Stop(r.Err)
		}
	}
	e.node.Flush()
	for _, rank := range r.Closed {
		p := e.partner(rank)
		p.closed = true
		p.confirm(e)
		e.releaseRoom(p)
	}
	e.review()
	for _, s := range e.started.Values() {
		if hit(s) {
			s.GiveUp(r.Err)
			e.core.Disown(&s.Op)
		}
	}
	if r.Affects(self, self) && r.Err.Code == fault.Verdict {
		// No task starts any more. Those that are stuck must not keep the others from returning.
		e.crew.slots += e.crew.busy
	}
	e.crew.paused = false
	e.dispatch()
}
