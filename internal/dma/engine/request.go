package engine

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A request asks the rank that owns a copy's source to do the copy. That rank answers with a Done (serve.go).
type request struct {
	copy    *activeCopy
	queue   *requestQueue
	inQueue fifo.Link[*request]
	serial  uint64
	state   requestState
	// revocable is set if this rank is the destination, and the bytes come over the link with the serial number. This
	// rank can then reject them, and so end the copy without waiting for the source.
	revocable bool
	// path is the one that the source has reported.
	path region.Path
}

type requestState uint8

const (
	queued requestState = iota
	sent
	stopping // The source has been sent a StopCopy.
	answered
)

type rankPair struct{ src, dst int }

// A requestQueue has the requests for one source and one destination.
//
// A source returns a request's credit only when the copy ends, so a stalled destination keeps the credit that its
// copies have taken. To leave credit for others, a queue may send only while it holds less than is still available.
type requestQueue struct {
	rankPair
	// sent counts the requests that have been sent and have not ended, and waiting lists those that lack credit.
	sent    int
	waiting fifo.List[*request]
}

func (q *requestQueue) maySend(source *link.Peer) bool { return q.sent < source.Credit(wire.Work) }

// requests holds all the requests of a rank.
type requests struct {
	lastSerial uint64
	// sent holds those that await a Done, by serial number. revoked holds the queue of each request that was stopped
	// and whose Done has not come yet.
	sent    map[uint64]*request
	revoked map[uint64]*requestQueue
	// queues holds the queues that are in use. blocked holds, by source, those that take turns to get credit.
	queues  map[rankPair]*requestQueue
	blocked map[int]*fifo.Queue[*requestQueue]
	spare   fifo.FreeList[requestQueue]
}

func newRequests() requests {
	return requests{
		sent: map[uint64]*request{}, revoked: map[uint64]*requestQueue{},
		queues: map[rankPair]*requestQueue{}, blocked: map[int]*fifo.Queue[*requestQueue]{},
	}
}

func (r *request) start(c *activeCopy) {
	e, all, pair := c.engine, &c.engine.requests, rankPair{src: c.Src.Rank(), dst: c.Dst.Rank()}
	q := all.queues[pair]
	if q == nil {
		q = all.spare.Get()
		q.rankPair = pair
		all.queues[pair] = q
	}
	r.copy, r.queue, r.state = c, q, queued
	c.Stopper = r
	if q.waiting.Empty() {
		if source := e.Node.Peer(q.src); q.maySend(source) {
			r.send(source)
			return
		}
		if all.blocked[q.src] == nil {
			all.blocked[q.src] = new(fifo.Queue[*requestQueue])
		}
		all.blocked[q.src].Push(q)
	}
	e.Ledger.CreditStalls.Add(1)
	c.Entry.Set(ledger.Ready, ledger.OnCredit, q.src)
	q.waiting.Push(&r.inQueue, r)
}

func (r *request) send(source *link.Peer) {
	c, e, info := r.copy, r.copy.engine, &r.copy.Entry.Info
	r.queue.sent++
	e.requests.lastSerial++
	r.serial = e.requests.lastSerial
	r.state = sent
	e.requests.sent[r.serial] = r
	// If this rank can map the source's memory, the source can probably map this rank's. That is faster than a stream,
	// so do not force a stream by making the request revocable.
	mapped := c.Kernel == 0 && c.Src.OnHost() && !c.Dst.Handle.Attached() && e.Space.CanMap(c.Src.Rank())
	r.revocable = c.Dst.Rank() == e.Rank && c.Dst.OnHost() && !mapped
	c.Entry.Set(ledger.Started, ledger.OnPeer, source.Rank())

	_, isWhole := c.origin.(*requestedCopy)
	b := appendSpec(e.Node.Body().Uint64(r.serial).Bool(r.revocable).Bool(!isWhole), &c.Spec)
	b = b.Uint64(info.Number).Int64(info.ElementBytes).Uint8(info.Dims)
	for _, extent := range info.Shape[:info.Dims] {
		b = b.Int64(extent)
	}
	source.PostInBurst(wire.Request, c.Signal.Append(ops.AppendOrigin(b, info)), r.queue.sent > 1)
}

// appendSpec encodes a copy for the rank that owns its source.
func appendSpec(b wire.Body, s *datapath.Spec) wire.Body {
	b = s.Dst.Append(b.Int32(s.Dst.Place.Rank))
	if s.Pattern != nil {
		return append(b.Uint32(uint32(len(s.Pattern.Element()))), s.Pattern.Element()...)
	}
	return s.Src.Append(b.Uint32(0)).Uint8(uint8(s.Kernel))
}

// sendQueuedRequests spends the credit that a source has returned.
func (e *Engine) sendQueuedRequests(source *link.Peer) {
	blocked := e.requests.blocked[source.Rank()]
	for skipped := 0; blocked != nil && skipped < blocked.Len(); {
		q := blocked.Pop()
		skipped++
		// If a verdict has closed the link between the queue's ranks, it is about to fail the waiting requests.
		if q.maySend(source) && e.Core.PairError(q.src, q.dst) == nil {
			r := q.waiting.First()
			q.waiting.Remove(&r.inQueue)
			r.send(source)
			skipped = 0
		}
		if !q.waiting.Empty() {
			blocked.Push(q)
		}
	}
}

func (e *Engine) onDone(from *link.Peer, body []byte) error {
	in := wire.NewReader(body)
	serial, path, err := in.Uint64(), region.Path(in.Uint8()), wire.ReadError(&in)
	if in.End() != nil || path >= region.Paths {
		return wire.ErrMalformed
	}
	r := e.requests.sent[serial]
	if r == nil {
		q := e.requests.revoked[serial]
		if q == nil || q.src != from.Rank() {
			return wire.ErrMalformed
		}
		delete(e.requests.revoked, serial)
		e.requestEnded(q)
		return nil
	}
	if r.queue.src != from.Rank() {
		return wire.ErrMalformed
	}
	delete(e.requests.sent, serial)
	r.path = path
	r.state = answered
	if err == nil {
		r.finish(nil)
	} else {
		e.Core.AfterLocalVerdict(err, func() { r.finish(err) })
	}
	return nil
}

// finish ends a copy whose request was sent.
func (r *request) finish(err *fault.Error) {
	e := r.copy.engine
	delete(e.requests.sent, r.serial)
	e.requestEnded(r.queue)
	r.copy.Finish(err)
}

// requestEnded takes a sent request out of its queue's count. It also sends waiting requests, because the credit may
// have come back earlier, while maySend was still false.
func (e *Engine) requestEnded(q *requestQueue) {
	q.sent--
	if q.waiting.Empty() {
		e.requests.dropIfIdle(q)
	} else {
		e.sendQueuedRequests(e.Node.Peer(q.src))
	}
}

func (all *requests) dropIfIdle(q *requestQueue) {
	if q.sent == 0 && q.waiting.Empty() {
		delete(all.queues, q.rankPair)
		all.spare.Put(q)
	}
}

// Stop ends the copy at once if its request is unsent or revocable. Otherwise the copy ends with the source's Done, or,
// if the link has closed, with a confirmation (verdict.go).
func (r *request) Stop(err *fault.Error) {
	e, all, q := r.copy.engine, &r.copy.engine.requests, r.queue
	source := e.Node.Peer(q.src)
	switch r.state {
	case answered:
		return
	case queued:
		q.waiting.Remove(&r.inQueue)
		if q.waiting.Empty() {
			all.blocked[q.src].DeleteFunc(func(other *requestQueue) bool { return other == q })
			all.dropIfIdle(q)
		}
		r.copy.Finish(err)
		return
	case sent:
		r.state = stopping
		source.Post(wire.StopCopy, e.Node.Body().Uint64(r.serial))
	}
	if r.revocable {
		for s := range e.sinks.All {
			if s.open && s.Serial == r.serial {
				s.stop(err)
			}
		}
		delete(all.sent, r.serial)
		all.revoked[r.serial] = q
		r.copy.Finish(err)
	} else if source.Dropped() {
		r.copy.finishIfConfirmed()
	}
}
