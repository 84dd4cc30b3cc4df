package task

import (
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// Credit divides a few MiB among all peers in advance, so it cannot pay for a large argument.
// That stays with its sender until the receiver has reserved room for it:
//
//  1. The sender asks (wire.AskRoom), and the request waits for its turn.
//  2. The receiver reserves the bytes and says so (wire.Room).
//  3. The sender sends the task (wire.LargeSpawn), or gives the room back (wire.ReturnRoom).
//  4. The reservation ends when the task starts, or is stopped.
//
// A peer has one reservation at a time. If it stalls in step 3 while others wait, its
// reservation is revoked: what has come is dropped, the task is rejected, and the sender asks again.
// A verdict that closes the link to it ends both its request and its reservation.

const (
	// roomBytes is the budget for the large arguments of all peers. It fits the largest.
	roomBytes = MaxValueBytes
	// stallCheck is how often reservations are checked while a request waits.
	stallCheck = time.Second
)

var errRevoked = fault.New(fault.Refused, "the room for its argument was given to another rank")

// room is the state of that budget.
type room struct {
	// Invariant: reservedBytes is the sum over the reservations, and at most roomBytes.
	reservedBytes int64
	// waiting holds the peers whose requests lack only bytes.
	waiting fifo.Ranked[*partner]
	// timer runs while any do.
	timer *time.Timer
}

// A roomRequest is open while it has bytes.
type roomRequest struct {
	bytes     int64
	priority  fifo.Key
	inWaiting fifo.Link[*partner]
	// revocations counts those since a task last came whole. Each doubles how long the peer
	// may stall, so that a slow one gets through in the end.
	revocations int
}

type reservationState uint8

const (
	unreserved reservationState = iota
	awaited                     // The task has not come whole.
	filled                      // It is in the queue.
	revoked                     // The bytes are free, but the peer has yet to send ReturnRoom.
)

type reservation struct {
	state reservationState
	bytes int64
	// mailbox is set once the task has begun to come.
	mailbox *link.MessageSink
	// stalledChecks counts the checks in a row that found seenBytes in the mailbox.
	seenBytes, stalledChecks int
}

func (e *Engine) onAskRoom(from *link.Peer, body []byte) error {
	p, r := e.partner(from.Rank()), wire.NewReader(body)
	bytes, priority := r.Int64(), r.Int32()
	if r.End() != nil || bytes <= 0 || bytes > MaxValueBytes || p.request.bytes > 0 {
		return wire.ErrMalformed
	}
	p.request.bytes, p.request.priority = bytes, fifo.Key{Major: int64(priority)}
	e.core.Ledger.Link(from.Rank()).WaitsForRoom.Store(true)
	e.considerRequest(p)
	return nil
}

// considerRequest lets a peer's request wait for bytes, once nothing else holds it back.
func (e *Engine) considerRequest(p *partner) {
	if r := &p.request; r.bytes > 0 && !r.inWaiting.Listed() && p.reservation.state == unreserved && p.resultBytes < unsentResultBytes {
		e.room.waiting.Push(r.priority, &r.inWaiting, p)
	}
	e.grantRoom()
}

// grantRoom keeps to the order of the requests, so that small ones cannot starve a large one.
func (e *Engine) grantRoom() {
	for room := &e.room; !room.waiting.Empty(); {
		p := room.waiting.First()
		if room.reservedBytes+p.request.bytes > roomBytes {
			e.startStallChecks()
			return
		}
		room.waiting.Remove(p.request.priority, &p.request.inWaiting)
		room.reservedBytes += p.request.bytes
		p.reservation, p.request.bytes = reservation{state: awaited, bytes: p.request.bytes}, 0
		p.peer.Post(wire.Room, nil)
		e.core.Ledger.Link(p.peer.Rank()).WaitsForRoom.Store(false)
	}
}

func (e *Engine) openLargeSpawn(from *link.Peer, size int64, head []byte) (link.Sink, error) {
	p := e.partner(from.Rank())
	r := &p.reservation
	switch {
	case len(head) > 0 || r.mailbox != nil:
	case r.state == revoked:
		from.Reject(from.Incoming(), errRevoked)
		r.mailbox = new(link.MessageSink)
		return r.mailbox, nil
	case r.state == awaited && size <= r.bytes+wire.MaxBodyBytes:
		r.mailbox = link.NewMessageSink(from, size, func(_ *link.Peer, message []byte) error {
			r.state, p.request.revocations = filled, 0
			return e.onSpawn(from, wire.LargeSpawn, message)
		})
		return r.mailbox, nil
	}
	return nil, wire.ErrMalformed
}

func (e *Engine) onReturnRoom(from *link.Peer, body []byte) error {
	p := e.partner(from.Rank())
	if r := &p.reservation; len(body) > 0 || r.state != awaited && r.state != revoked || r.mailbox != nil && r.mailbox.Open() {
		return wire.ErrMalformed
	}
	e.endReservation(p)
	return nil
}

func (e *Engine) endReservation(p *partner) {
	e.room.reservedBytes -= p.reservation.bytes
	p.reservation = reservation{}
	e.considerRequest(p)
}

// releaseRoom ends the request and the reservation of a peer whose link has been closed. Its
// queued tasks must have been stopped.
func (e *Engine) releaseRoom(p *partner) {
	if p.request.inWaiting.Listed() {
		e.room.waiting.Remove(p.request.priority, &p.request.inWaiting)
	}
	p.request.bytes = 0
	e.core.Ledger.Link(p.peer.Rank()).WaitsForRoom.Store(false)
	e.endReservation(p)
}

// revoke frees the room of a task that has not come whole. The caller then calls grantRoom.
func (e *Engine) revoke(p *partner) {
	r := &p.reservation
	e.room.reservedBytes -= r.bytes
	r.state, r.bytes = revoked, 0
	p.request.revocations++
	if r.mailbox != nil && r.mailbox.Open() {
		r.mailbox.Discard()
		p.peer.Reject(p.peer.Incoming(), errRevoked)
	}
}

func (e *Engine) startStallChecks() {
	if e.room.timer == nil {
		e.room.timer = time.AfterFunc(stallCheck, e.revokeStalled)
	}
}

// revokeStalled takes the lock.
func (e *Engine) revokeStalled() {
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	e.room.timer = nil
	if e.room.waiting.Empty() || e.crew.gone != nil {
		return
	}
	for _, p := range e.partners {
		if p != nil && p.reservation.state == awaited && p.reservation.check() > 1<<min(p.request.revocations, 20) {
			e.revoke(p)
		}
	}
	e.grantRoom()
}

// check returns how many checks in a row have found the same bytes.
func (r *reservation) check() int {
	r.stalledChecks++
	if r.mailbox != nil && r.mailbox.Len() > r.seenBytes {
		r.seenBytes, r.stalledChecks = r.mailbox.Len(), 1
	}
	return r.stalledChecks
}
