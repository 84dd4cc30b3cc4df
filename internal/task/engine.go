// Package task runs registered functions (registry.go) on any rank.
//
// A task passes through these stages:
//
//  1. Spawn admits it, and it waits for its preconditions (spawn.go).
//  2. A task for another rank waits for credit, or for room if its argument is large (room.go). It is then sent
//     (send.go), and that rank receives it (serve.go).
//  3. It waits in a queue (queue.go) for a worker (worker.go), and runs (run.go) with its own context (context.go).
//  4. Its result returns to the requester, and fires its event.
//
// A verdict can fail it at any stage (verdict.go).
package task

import (
	"context"

	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// An Engine spawns and runs the tasks of one rank. The rank's lock guards it.
type Engine struct {
	core *ops.Core
	node *progress.Node
	// base is the parent of every task's context.
	base  context.Context
	onGPU OnGPU

	// started holds the unfinished tasks that this rank has spawned and whose preconditions have succeeded.
	started     fifo.List[*spawn]
	spareSpawns fifo.FreeList[spawn]
	spareRuns   fifo.FreeList[run]
	// contexts holds unused task contexts. Allocating several at a time costs little more than allocating one.
	contexts []taskContext
	// peers is indexed by rank. An element is nil until its first use.
	peers []*peerState

	room    roomBudget
	queue   queue
	workers workerPool
}

// A peerState tracks the tasks that this rank and one peer run for each other.
type peerState struct {
	peer *link.Peer
	// closed is set once a verdict has closed the link.
	closed bool

	// unsent holds the spawns that wait for credit or room, with a queue for root tasks and one for nested tasks.
	unsent [2]fifo.Ranked[*spawn]
	// askedForRoom is set while a request for room is unanswered. wantsRoom is its spawn, or nil if that was stopped.
	askedForRoom bool
	wantsRoom    *spawn
	// sent holds the spawns that wait for the peer's result, by their number.
	sent map[uint64]*spawn

	// request is the room that the peer has asked this rank for, and reservation is the room that it was granted.
	request     roomRequest
	reservation reservation
	// served holds the peer's tasks that are queued or running here, by the peer's number for them.
	served map[uint64]*run
	// resultBytes is the size of the long results that the peer has not acknowledged. While that is at least
	// maxUnsentResultBytes, the peer's tasks wait in held instead of starting.
	resultBytes int
	held        fifo.List[*run]
}

// OnGPU calls f with a GPU's context current, and returns once the work that f has queued has finished.
type OnGPU func(ctx context.Context, ordinal int, f func(context.Context)) error

// NewEngine returns an Engine that runs up to workers tasks at a time, with contexts that derive from base.
// Call it before Node.Start.
func NewEngine(base context.Context, core *ops.Core, workers int, onGPU OnGPU) *Engine {
	e := &Engine{core: core, node: core.Node, base: base, onGPU: onGPU, peers: make([]*peerState, core.Node.Ranks())}
	e.workers.slots = workers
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
		e.node.OnCredit(class, func(p *link.Peer) { e.peer(p.Rank()).sendQueued(class) })
	}
	core.OnVerdict(e.applyVerdict)
	core.OnRecheck(e.finishConfirmed)
	core.OnPace(func(tasks int) {
		e.queue.rootsAllowed = tasks
		e.dispatch()
	})
	return e
}

func (e *Engine) peer(rank int) *peerState {
	if e.peers[rank] == nil {
		e.peers[rank] = &peerState{peer: e.node.Peer(rank), sent: map[uint64]*spawn{}, served: map[uint64]*run{}}
	}
	return e.peers[rank]
}
