package collective

import (
	"cmp"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/collective/plan"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/net/wire"
)

// A transfer is this member's part in moving the data of a call that is not eager.
//
// A group runs one transfer at a time on each member, which bounds its scratch memory and its chunks in flight. Members
// may queue their transfers in different orders, which does no harm unless they wait for each other's signals. So such
// a transfer begins with an exchange, which the first member joins only when the transfer is first in its queue. It
// keeps its place, and its scratch memory, until the call has ended.
type transfer struct {
	call *call
	plan plan.Plan
	// ends holds each member's buffers.
	ends [][plan.Buffers]end
	// scratch is this member's own, if the plan needs any.
	scratch scratch
	tracks  []*track
	// queued is set while the call is in its group's queue. running counts the unfinished tracks, or the allocation.
	queued  bool
	running int
	// advancing is set within advance. again then asks for another pass over the tracks.
	advancing, again bool
	// signals counts, by track and member, the signals that no track has awaited yet.
	signals map[[2]int]int
	// peerFailed is set if a member whose signals are awaited has stopped. The last exchange says why.
	peerFailed bool
}

// An end is a buffer of a member.
type end struct {
	datapath.End
	// ref is held if this rank can address the buffer. tried is set once that is known.
	ref   mem.Ref
	tried bool
}

// appendBuffers encodes the regions of a member.
func appendBuffers(b wire.Body, own *buffers) wire.Body {
	return own.dst.Append(own.src.Append(b.Bool(own.inPlace)))
}

// giveRegions puts the handles of this member's regions into the exchange. In an AllToAllV, each other member gets
// only its own blocks of them.
func (c *call) giveRegions() {
	c.exposed = c.values == nil
	if c.shape.Kind != plan.AllToAllV {
		c.value = appendBuffers(c.value, &c.own)
		return
	}
	c.merge.routes = true
	ends := []int64{0}
	for member := range c.shape.Members {
		blocks := buffers{src: c.own.src.Window(c.shape.SrcBlock(member)), dst: c.own.dst.Window(c.shape.DstBlock(member)), inPlace: c.own.inPlace}
		c.value = appendBuffers(c.value, &blocks)
		ends = append(ends, int64(len(c.value)))
	}
	c.routeOwn(func(member int) (at, bytes int64) { return ends[member], ends[member+1] - ends[member] })
}

// takeRegions plans the transfer, once an exchange has brought every member's handles.
func (c *call) takeRegions() {
	e, g := c.engine, c.group
	t := e.spareTransfers.Get()
	t.call, t.peerFailed, c.transfer = c, false, t
	t.plan.Shape, t.plan.SharedMemory, t.plan.Mapped = c.shape, g.sharesMemory, g.sharesMemory
	if wellFormed := t.readEnds(); !wellFormed {
		c.end(errOtherValues)
		return
	}
	if !t.plan.Mapped && !c.triedEager && c.fitsEager(maxEagerBytes) {
		c.releaseTransfer()
		c.eager = true
		c.offer()
		return
	}
	if g.ring == nil {
		g.ring = e.topology.OrderByHost(g.ranks)
	}
	t.plan.Ring = g.ring
	t.plan.Choose()
	switch {
	case c.shape.Kind == plan.AllToAllV:
		sent := func(member int) int64 {
			if member == g.index {
				_, n := c.shape.SrcBlock(member)
				return n
			}
			return t.ends[member][plan.Src].Layout.Bytes()
		}
		c.compareCounts(sent, (*call).queueTransfer)
	case t.plan.Signals && g.index > 0:
		c.exchangeThen(nil, (*call).queueTransfer)
	default:
		c.queueTransfer()
	}
}

// readEnds decodes the result of the exchange, and reports whether it is well formed.
func (t *transfer) readEnds() bool {
	c, p := t.call, &t.plan
	t.ends = slices.Grow(t.ends[:0], p.Members)[:p.Members]
	p.InPlace = p.InPlace[:0]
	if c.merge.routes {
		if complete := c.sortRouted(); !complete {
			return false
		}
	}
	r := wire.NewReader(c.value)
	for member, rank := range c.group.ranks {
		if c.merge.routes {
			r = wire.NewReader(c.router.blocks[member].data)
		}
		p.InPlace = append(p.InPlace, r.Bool())
		for _, buffer := range [...]plan.Buffer{plan.Src, plan.Dst} {
			at := &t.ends[member][buffer]
			at.Read(&r, rank)
			if at.Handle == (region.Handle{}) {
				at.Layout.Run = 0
				continue
			}
			if c.engine.dma.Space.Check(rank, at.Handle) != nil || !at.Layout.Fits(math.MaxInt64) || !at.Accepts(p.Kernel) {
				return false
			}
			p.Mapped = p.Mapped && at.OnHost() && !at.Handle.Attached()
		}
		t.ends[member][plan.Scratch].Handle = region.Handle{}
		if c.merge.routes && r.End() != nil {
			return false
		}
	}
	t.ends[p.Self][plan.Src].End, t.ends[p.Self][plan.Dst].End = c.own.src, c.own.dst
	return r.End() == nil
}

func (c *call) queueTransfer() {
	c.transfer.queued = true
	c.first.transfers.Push(c)
	if c.first.transfers.Len() == 1 {
		c.takeTurn()
	} else {
		c.show(ledger.Ready, ledger.OnMember, ledger.NoPeer)
	}
}

// takeTurn is called when the call has become the first in its group's queue.
func (c *call) takeTurn() {
	if c.transfer.plan.Signals && c.group.index == 0 {
		c.exchangeThen(nil, (*call).startTransfer)
	} else {
		c.startTransfer()
	}
}

// startTracks starts the transfer, once it has its scratch memory or has failed.
func (t *transfer) startTracks() {
	p := &t.plan
	t.ends[p.Self][plan.Scratch].End = t.scratch.End
	for len(t.tracks) < p.Tracks {
		t.tracks = append(t.tracks, newTrack(t, len(t.tracks)))
	}
	for _, l := range t.tracks[:p.Tracks] {
		l.reset()
	}
	t.running = p.Tracks
	t.advance()
}

// stopped reports whether the tracks must start no more actions.
func (t *transfer) stopped() bool { return t.call.failure != nil || t.peerFailed }

func (t *transfer) fail(err *fault.Error) { t.call.failure = cmp.Or(t.call.failure, err) }

// advance lets every track do what it can, and ends the transfer if they have all finished.
func (t *transfer) advance() {
	t.again = true
	if t.advancing || t.running == 0 || t.scratch.allocating {
		return
	}
	t.advancing = true
	for t.again {
		t.again = false
		for _, l := range t.tracks[:t.plan.Tracks] {
			l.advance()
		}
	}
	t.advancing = false
	if t.running == 0 {
		t.finish()
	} else {
		t.showWait()
	}
}

// showWait shows the member that a track waits for, if there is one. The tracks' copies have ledger entries of their own.
func (t *transfer) showWait() {
	for _, l := range t.tracks[:t.plan.Tracks] {
		if l.awaited != ledger.NoPeer {
			t.call.show(ledger.Started, ledger.OnMember, l.awaited)
			return
		}
	}
	t.call.show(ledger.Started, ledger.OnCopier, ledger.NoPeer)
}

// finish releases what the tracks have used, and starts the call's last exchange.
func (t *transfer) finish() {
	c, e := t.call, t.call.engine
	for member := range t.ends {
		for buffer := range plan.Buffers {
			at := &t.ends[member][buffer]
			at.tried = false
			if intact := at.ref.Release(); !intact {
				t.fail(mem.Freed(at.Rank()))
			}
		}
	}
	if t.stopped() {
		for _, member := range t.plan.Listeners() {
			t.signal(member, 0, true)
		}
	}
	if !t.plan.Signals {
		c.releaseTransfer()
	}
	c.exchangeThen(nil, func(c *call) { c.end(c.failure) })
	e.recheckBrokenGroups()
}

// releaseTransfer gives up the call's transfer, whose tracks must not be running, and starts the group's next one.
func (c *call) releaseTransfer() {
	t := c.transfer
	if t == nil {
		return
	}
	c.engine.releaseScratch(&t.scratch)
	queued := t.queued
	c.transfer, t.call, t.queued, t.plan.Shape = nil, nil, false, plan.Shape{}
	clear(t.signals)
	c.engine.spareTransfers.Put(t)
	if transfers := &c.first.transfers; queued {
		transfers.Pop()
		if transfers.Len() > 0 {
			transfers.At(0).takeTurn()
		}
	}
}
