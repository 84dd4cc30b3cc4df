// Package message matches sends with receives, by MPI's rules, and moves their data.
//
// A message passes through these stages:
//
//  1. A send is submitted (send.go). Its envelope leaves at once, even if the send still waits for preconditions, so
//     only the order of the calls decides the matching. The envelope waits at the sender if that has no credit
//     (outbox.go).
//  2. The receiver gives the envelope to the oldest receive that matches it, or keeps it until one is posted (inbox.go,
//     receive.go, index.go).
//  3. Once the preconditions of both ends have fired, the receiver moves the data (transfer.go, value.go). A small
//     message has brought its data along. A large one is fetched by the DMA engine.
//  4. The receiver answers (answer.go). That completes the send, with the same result, and returns its credit.
//
// operation.go has what a send and a receive share. content.go says what fits a receive and what takes how
// much credit. frame.go has the frames, and verdict.go and close.go fail the operations that can no longer complete.
//
// The exported methods take the rank's lock, and all others need it. Finishing an operation may start others, but
// starting one never changes the matching: only a submit, a frame, a cancellation or a verdict does.
package message

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/engine"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/net/link"
)

// The wildcards are far from any rank or tag, and differ, so that a miscalculated neighbour or swapped arguments are
// errors.
const (
	AnySource = math.MinInt32
	AnyTag    = math.MinInt32 + 1
)

// MaxValueBytes limits an encoded value.
const MaxValueBytes = 64 << 20

// A Status describes the message that a receive was matched with.
type Status struct {
	Source, Tag int
	Length      int
	Bytes       int64
}

// A Call holds the arguments that all sends and receives share.
type Call struct {
	// Peer is the destination of a send, or the source of a receive.
	Peer, Tag int
	Label     string
	Site      ledger.Site
	// Path and Status, unless they are nil, are set before the event fires. A send ignores Status.
	Path   *region.Path
	Status *Status
	// Listening tells the watchdog that a receive may wait for any time. A receive with a wildcard always may.
	Listening bool
	// Limit is set if the operation is expected. See snapshot.Expected.
	Limit time.Duration
}

// An Engine has the sends and the receives of one rank.
type Engine struct {
	core   *ops.Core
	node   *progress.Node
	copies *engine.Engine
	rank   int
	// window is the credit, in bytes, that each rank has at each other.
	window int64
	// maxUncounted is the constant of that name, except in tests.
	maxUncounted int
	epoch        time.Time
	peers        []*peer

	// sends holds the sends that have no result yet, by id. queued holds those that wait for credit, by rank and tag.
	sends  map[uint64]*send
	queued index[*send]
	// unconfirmed holds the sends that a verdict has failed, but whose source the receiver may still be reading.
	unconfirmed fifo.List[*send]
	// draining holds the sends that have a result, but whose events wait for the link to finish with a long value.
	draining fifo.List[*send]

	// posted holds the unmatched receives by their patterns, and allPosted in the order of their calls.
	posted    index[*receive]
	allPosted fifo.List[*receive]
	// wildcards counts the posted receives that have one, and uncounted the receives that take no place under the limit.
	wildcards, uncounted int

	// arrivals holds the messages that have not been answered, and unmatched those of them that have no receive.
	arrivals  map[arrivalKey]*arrival
	unmatched index[*arrival]
	// declining holds the peers that may have a send which this rank has declined.
	declining fifo.List[*peer]

	flusher flusher
	buffers bufferPool
	// The next fields are scratch space: for the region that is being packed or unpacked, and for a delayed answer.
	end        datapath.End
	pin        mem.Ref
	answerBody [16]byte

	spareSends    fifo.FreeList[send]
	spareReceives fifo.FreeList[receive]
	spareArrivals fifo.FreeList[arrival]
	spareFetches  fifo.FreeList[fetch]
}

// A peer is the state of the messages between this rank and one rank, which may be itself.
type peer struct {
	engine *Engine
	rank   int
	// link is nil for this rank itself.
	link *link.Peer
	outbox
	inbox
	delayed delayedAnswer
}

// NewEngine returns an Engine. Call it after engine.NewEngine and before Node.Start.
func NewEngine(core *ops.Core, copies *engine.Engine) *Engine {
	node := core.Node
	e := &Engine{
		core: core, node: node, copies: copies, rank: node.Rank(), window: windowBytes(node.Ranks()), epoch: time.Now(),
		maxUncounted: maxUncounted, peers: make([]*peer, node.Ranks()), sends: map[uint64]*send{}, arrivals: map[arrivalKey]*arrival{},
	}
	e.flusher.engine = e
	e.handleFrames()
	core.OnVerdict(e.onVerdict)
	core.OnNothingLeft(e.failUnmatched)
	copies.OnConfirmed(e.endConfirmed)
	return e
}

func (e *Engine) peer(rank int) *peer {
	if e.peers[rank] == nil {
		e.peers[rank] = &peer{engine: e, rank: rank}
		if rank != e.rank {
			e.peers[rank].link = e.node.Peer(rank)
		}
	}
	return e.peers[rank]
}

// awaitedRank returns the peer as the ledger names it.
func (p *peer) awaitedRank() int {
	if p.link == nil {
		return ledger.NoPeer
	}
	return p.rank
}

// Refuse returns the failed event of a send or a receive that was not submitted.
func (e *Engine) Refuse(kind ledger.Kind, call *Call, err *fault.Error) event.ID {
	return e.copies.Refuse(kind, engine.Tag{Label: call.Label}, err)
}

// checkCall checks the rank and the tag. It needs no lock.
func (e *Engine) checkCall(kind ledger.Kind, call *Call) *fault.Error {
	isRank, last := call.Peer >= 0 && call.Peer < len(e.peers), len(e.peers)-1
	switch {
	case kind == ledger.Send && !isRank:
		return fault.New(fault.Invalid, "cannot send to %v; give a rank from 0 to %d", sourceName(call.Peer), last)
	case kind == ledger.Send && call.Tag < 0:
		return fault.New(fault.Invalid, "cannot send with %v; give a tag of 0 or more", tagName(call.Tag))
	case !isRank && call.Peer != AnySource:
		return fault.New(fault.Invalid, "cannot receive from rank %d; give a rank from 0 to %d, or AnySource", call.Peer, last)
	case call.Tag < 0 && call.Tag != AnyTag:
		return fault.New(fault.Invalid, "cannot receive tag %d; give a tag of 0 or more, or AnyTag", call.Tag)
	}
	return nil
}

// checkRegion checks that a region is this rank's. It needs no lock.
func (e *Engine) checkRegion(r *region.Region) *fault.Error {
	if err := r.CheckUsable(); err != nil {
		return err
	}
	if err := e.copies.Space.Check(r.Rank(), r.Handle); err != nil {
		return err
	}
	if r.Rank() != e.rank {
		return fault.New(fault.Invalid, "the region is %v; a rank sends and receives only its own regions, so use Copy for another's", *r)
	}
	return nil
}
