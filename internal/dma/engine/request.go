package engine

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// requests are the copies that this rank has asked their sources to carry out.
type requests struct {
	// sent holds those that await an answer, by serial number. revoked holds the
	// dockets of those that have ended without one.
	sent    map[uint64]*copyOp
	revoked map[uint64]*docket
	serial  uint64
	// dockets holds those with copies sent or queued. waiting holds, by source,
	// the dockets with a queue, which take turns.
	dockets map[rankPair]*docket
	waiting map[int]*fifo.Queue[*docket]
	spare   fifo.FreeList[docket]
}

type rankPair struct{ src, dst int }

// A docket is the requests for one source and one destination.
//
// A source returns credit when a copy ends, so a stalled destination keeps what
// it has been given. A docket may therefore hold no more credit than is left for
// the others.
type docket struct {
	rankPair
	sent  int
	queue fifo.List[*copyOp]
}

// A request is what a copyOp needs at either end of being asked for.
type request struct {
	serial uint64
	// revocable says that the requester is the destination, and that the bytes come
	// to it over the link with the serial number. It can then refuse them, and so end
	// the copy without a word from the source.
	revocable bool
	// credited is set, at the source, once the request's credit has gone back.
	credited bool
	state    requestState
	inDocket fifo.Link[*copyOp]
}

type requestState uint8

const (
	queued requestState = iota
	sent
	// stopping is a request whose source has been asked to stop.
	stopping
	answered
)

func newRequests() requests {
	return requests{
		sent: map[uint64]*copyOp{}, revoked: map[uint64]*docket{},
		dockets: map[rankPair]*docket{}, waiting: map[int]*fifo.Queue[*docket]{},
	}
}

func (c *copyOp) rankPair() rankPair { return rankPair{src: c.src.rank(), dst: c.dst.rank()} }

func (c *copyOp) startRequest() {
	r := &c.engine.requests
	d := r.dockets[c.rankPair()]
	if d == nil {
		d = r.spare.Get()
		d.rankPair = c.rankPair()
		r.dockets[d.rankPair] = d
	}
	if d.queue.Empty() {
		if peer := c.engine.node.Peer(d.src); d.mayTake(peer) {
			c.sendRequest(peer, d)
			return
		}
		if r.waiting[d.src] == nil {
			r.waiting[d.src] = new(fifo.Queue[*docket])
		}
		r.waiting[d.src].Push(d)
	}
	c.request.state = queued
	c.engine.ledger.CreditStalls.Add(1)
	c.Entry.Set(ledger.Ready, ledger.OnCredit, d.src)
	d.queue.Push(&c.request.inDocket, c)
}

func (d *docket) mayTake(source *link.Peer) bool { return d.sent < source.Credit(wire.Work) }

func (c *copyOp) sendRequest(to *link.Peer, d *docket) {
	e, info := c.engine, &c.Entry.Info
	d.sent++
	e.requests.serial++
	// The owner of an attached source can map what we can, which is faster.
	mapped := c.kernel == 0 && c.src.onHost() && !c.dst.handle.Attached() && e.space.CanMap(c.src.rank())
	c.request = request{serial: e.requests.serial, state: sent, revocable: c.dst.rank() == e.rank && c.dst.onHost() && !mapped}
	e.requests.sent[c.request.serial] = c
	c.Entry.Set(ledger.Started, ledger.OnPeer, to.Rank())

	b := c.append(e.node.Body().Uint64(c.request.serial).Bool(c.request.revocable).Bool(c.series != nil))
	b = b.Uint64(info.Number).Int64(info.ElementBytes).Uint8(info.Dims)
	for _, extent := range info.Shape[:info.Dims] {
		b = b.Int64(extent)
	}
	to.PostInBurst(wire.Request, ops.AppendOrigin(b, info), d.sent > 1)
}

// sendRequests spends the credit that a source has returned.
func (e *Engine) sendRequests(to *link.Peer) {
	waiting := e.requests.waiting[to.Rank()]
	for passed := 0; waiting != nil && passed < waiting.Len(); {
		d := waiting.Pop()
		// The ruling that has parted a docket's ranks is about to fail its queue.
		if passed++; d.mayTake(to) && e.core.PairError(d.src, d.dst) == nil {
			c := d.queue.First()
			d.queue.Remove(&c.request.inDocket)
			c.sendRequest(to, d)
			passed = 0
		}
		if !d.queue.Empty() {
			waiting.Push(d)
		}
	}
}

func (e *Engine) onDone(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	serial, path, err := r.Uint64(), region.Path(r.Uint8()), wire.ReadError(&r)
	if r.End() != nil || path >= region.Paths {
		return wire.ErrMalformed
	}
	c := e.requests.sent[serial]
	if c == nil {
		d := e.requests.revoked[serial]
		if d == nil || d.src != from.Rank() {
			return wire.ErrMalformed
		}
		delete(e.requests.revoked, serial)
		e.leave(d)
		return nil
	}
	if c.src.rank() != from.Rank() {
		return wire.ErrMalformed
	}
	delete(e.requests.sent, serial)
	if c.path, c.request.state = path, answered; err == nil {
		c.finishRequest(nil)
	} else {
		e.core.AfterLocalVerdict(err, func() { c.finishRequest(err) })
	}
	return nil
}

// finishRequest ends a copy whose request was sent.
func (c *copyOp) finishRequest(err *fault.Error) {
	r := &c.engine.requests
	delete(r.sent, c.request.serial)
	c.engine.leave(r.dockets[c.rankPair()])
	c.finish(err)
}

// leave takes an ended request out of its docket. Its credit may have come back before,
// when the docket was still too large to use it.
func (e *Engine) leave(d *docket) {
	d.sent--
	if d.queue.Empty() {
		e.requests.dropIfIdle(d)
	} else {
		e.sendRequests(e.node.Peer(d.src))
	}
}

func (r *requests) dropIfIdle(d *docket) {
	if d.sent == 0 && d.queue.Empty() {
		delete(r.dockets, d.rankPair)
		r.spare.Put(d)
	}
}

// stopRequest ends the copy at once, unless that takes a word from another rank.
func (c *copyOp) stopRequest(err *fault.Error) {
	e, r := c.engine, &c.engine.requests
	d := r.dockets[c.rankPair()]
	if c.request.state == queued {
		if d.queue.Remove(&c.request.inDocket); d.queue.Empty() {
			r.waiting[d.src].DeleteFunc(func(other *docket) bool { return other == d })
			r.dropIfIdle(d)
		}
		c.finish(err)
		return
	}
	if c.request.state == sent {
		c.request.state = stopping
		e.node.Peer(d.src).Post(wire.StopCopy, e.node.Body().Uint64(c.request.serial))
	}
	if c.request.state == answered {
		return
	}
	if !c.request.revocable {
		if e.node.Peer(d.src).Dropped() {
			c.err = err
			c.awaitConfirmation()
		}
		return
	}
	if s := e.sinks[d.src]; s != nil && s.open && s.serial == c.request.serial {
		s.mute(err)
	}
	delete(r.sent, c.request.serial)
	r.revoked[c.request.serial] = d
	c.finish(err)
}
