package collective

import (
	"context"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/dma/engine"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// An Engine runs one rank's collectives. The rank's lock guards it.
type Engine struct {
	core     *ops.Core
	node     *progress.Node
	dma      *engine.Engine
	topology Topology
	world    *Group
	calls    fifo.List[*call]
	// channels holds, by id, the channels that are in use. The world's is always there.
	channels     map[uint64]*channel
	worldChannel *channel
	// filling holds, by rank, the step whose tail is arriving from that rank, or nil. tailDone is the method value of
	// onTail, kept so that a step allocates nothing.
	filling  []*step
	tailDone func(*link.Peer)
	// names interns the names of calls that other ranks send.
	names map[string]string
	// eagerBytes is the size of the calls on regions whose data is in an exchange.
	eagerBytes int64

	// batchIsDue is set while a timer is to advance the channels (batch.go).
	batchIsDue bool

	// verdicts holds the verdicts that have taken a rank or a link out of the job.
	verdicts []*ops.Verdict
	// broken holds, by id, the groups in which such a verdict may have interrupted a transfer.
	broken map[uint64]*brokenGroup
	// mismatches holds the errors of the verdicts on mismatched calls, by the group's description.
	mismatches    map[string]*fault.Error
	reportFinding func(snapshot.Finding)

	// closing is set once the application has called Close, at closeSite. Only tasks make calls after that.
	closing   bool
	closeSite ledger.Site
	// peerClosed is set once another rank has finished Close, which proves that the job is quiet.
	peerClosed bool

	// parts and headers are scratch space for the value of a step.
	parts          [][]byte
	headers        wire.Body
	buffers        bufferPool
	spareCopy      spareCopy
	spareScratch   []scratch
	spareCalls     fifo.FreeList[call]
	spareChannels  fifo.FreeList[channel]
	spareSteps     fifo.FreeList[step]
	spareTransfers fifo.FreeList[transfer]
}

// NewEngine returns an Engine. Call it before Node.Start. reportFinding asks the watchdog for a verdict on a mismatch,
// and must not block.
func NewEngine(dma *engine.Engine, topology Topology, reportFinding func(snapshot.Finding)) *Engine {
	core, node := dma.Core, dma.Node
	ranks := make([]int, node.Ranks())
	for rank := range ranks {
		ranks[rank] = rank
	}
	e := &Engine{
		core: core, node: node, dma: dma, topology: topology, world: NewGroup("", ranks, node.Rank()),
		channels: map[uint64]*channel{}, filling: make([]*step, len(ranks)), names: map[string]string{},
		broken: map[uint64]*brokenGroup{}, mismatches: map[string]*fault.Error{}, reportFinding: reportFinding,
	}
	e.tailDone, e.worldChannel = e.onTail, &channel{id: e.world.id}
	e.channels[e.world.id] = e.worldChannel
	node.Handle(wire.Step, e.onStep)
	node.Handle(wire.Pull, e.onPull)
	node.Handle(wire.Piece, e.onPiece)
	node.Handle(wire.ChunkReady, e.onChunkReady)
	node.Handle(wire.StopGroup, e.onStopGroup)
	node.Handle(wire.GroupStopped, e.onGroupStopped)
	core.OnVerdict(e.applyVerdict)
	dma.OnConfirmed(e.recheckBrokenGroups)
	return e
}

// World returns the group of all ranks.
func (e *Engine) World() *Group { return e.world }

// admit does not count a group's only unfinished call against -ll:inflight. That call waits for other ranks, and they
// may be waiting for an operation that the call would keep from being admitted.
func (e *Engine) admit(ctx context.Context, g *Group, bytes int) (ops.Ticket, *fault.Error) {
	if ch := e.findChannel(g.id); ch == nil || ch.users == 0 {
		return e.core.AdmitUncounted(ctx)
	}
	return e.core.Admit(ctx, e.node.Rank(), e.node.Rank(), bytes)
}

// A bufferPool recycles the buffers that hold the values of steps.
type bufferPool [][]byte

// These limit what an idle rank keeps.
const (
	maxSpareBuffers     = 24
	maxSpareBufferBytes = 2 * maxEagerBytes
)

// get returns an empty buffer, which may be nil.
func (p *bufferPool) get() (buffer []byte) {
	if last := len(*p) - 1; last >= 0 {
		buffer, (*p)[last] = (*p)[last], nil
		*p = (*p)[:last]
	}
	return buffer
}

func (p *bufferPool) put(buffer []byte) {
	if cap(buffer) > 0 && cap(buffer) <= maxSpareBufferBytes && len(*p) < maxSpareBuffers {
		*p = append(*p, buffer[:0])
	}
}
