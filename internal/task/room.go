package task

import (
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A rank divides a few MiB of credit among its peers in advance, so credit cannot cover a large argument. Such an
// argument stays at its sender until the receiver has reserved room for it, out of one budget for all peers:
//
//  1. The sender asks for room (wire.AskRoom), and the request waits for its turn.
//  2. The receiver reserves the bytes and answers (wire.Room).
//  3. The sender sends the task (wire.LargeSpawn), or gives the room back (wire.ReturnRoom).
//  4. The reservation ends when the task starts or is stopped.
//
// A peer has one reservation at a time. If the peer stalls in step 3 while others wait, the receiver revokes the
// reservation: it drops the bytes that have arrived and rejects the task, and the sender asks again. A verdict that
// closes the link to a peer ends both its request and its reservation. This file is the receiver's side.

const (
	// roomBytes is the budget for the large arguments of all peers together. The largest argument fits it.
	roomBytes = MaxValueBytes
	// stallCheckInterval is how often reservations are checked for stalls while a request waits.
	stallCheckInterval = time.Second
)

var errRevoked = fault.New(fault.Refused, "the room for its argument was given to another rank")

type roomBudget struct {
	// Invariant: reservedBytes is the sum over all reservations, and at most roomBytes.
	reservedBytes int64
	// waiting holds the peers whose requests wait only for free bytes. stallTimer runs while there are any.
	waiting    fifo.Ranked[*peerState]
	stallTimer *time.Timer
}

type roomRequest struct {
	// bytes is 0 if the peer has no open request.
	bytes     int64
	priority  fifo.Key
	inWaiting fifo.Link[*peerState]
	// revocations counts the reservations revoked since a large task last arrived in full. Each doubles how long the
	// peer may stall, so that a slow peer gets through in the end.
	revocations int
}

type reservationState uint8

const (
	unreserved reservationState = iota
	receiving                   // The task has not arrived in full.
	filled                      // The task is in the queue.
	revoked                     // The bytes are free, but the peer has yet to send ReturnRoom.
)

type reservation struct {
	state reservationState
	bytes int64
	// sink is set once the task has begun to arrive.
	sink *link.MessageSink
	// seenBytes is how much had arrived at the last stall check, and stalledChecks how many in a row have seen that.
	seenBytes, stalledChecks int
}

func (r *reservation) partlyReceived() bool { return r.sink != nil && r.sink.Open() }

func (e *Engine) onAskRoom(from *link.Peer, body []byte) error {
	p := e.peer(from.Rank())
	r := wire.NewReader(body)
	bytes, priority := r.Int64(), r.Int32()
	if r.End() != nil || bytes <= 0 || bytes > MaxValueBytes || p.request.bytes > 0 {
		return wire.ErrMalformed
	}
	p.request.bytes, p.request.priority = bytes, fifo.Key{Major: int64(priority)}
	e.core.Ledger.Link(from.Rank()).WaitsForRoom.Store(true)
	e.queueRequest(p)
	return nil
}

// queueRequest queues a peer's open request, unless the peer still has a reservation or too many unsent results. It
// then grants the requests that fit.
func (e *Engine) queueRequest(p *peerState) {
	if r := &p.request; r.bytes > 0 && !r.inWaiting.Listed() && p.reservation.state == unreserved && p.resultBytes < maxUnsentResultBytes {
		e.room.waiting.Push(r.priority, &r.inWaiting, p)
	}
	e.grantRoom()
}

// grantRoom grants requests strictly in order, so that small ones cannot starve a large one.
func (e *Engine) grantRoom() {
	for room := &e.room; !room.waiting.Empty(); {
		p := room.waiting.First()
		if room.reservedBytes+p.request.bytes > roomBytes {
			if room.stallTimer == nil {
				room.stallTimer = time.AfterFunc(stallCheckInterval, e.revokeStalled)
			}
			return
		}
		room.waiting.Remove(p.request.priority, &p.request.inWaiting)
		room.reservedBytes += p.request.bytes
		p.reservation = reservation{state: receiving, bytes: p.request.bytes}
		p.request.bytes = 0
		p.peer.Post(wire.Room, nil)
		e.core.Ledger.Link(p.peer.Rank()).WaitsForRoom.Store(false)
	}
}

func (e *Engine) openLargeSpawn(from *link.Lane, size int64, head []byte) (link.Sink, error) {
	p := e.peer(from.Rank())
	r := &p.reservation
	switch {
	case len(head) > 0 || r.sink != nil:
	case r.state == revoked:
		r.sink = link.NewMessageSink(from, 0, nil)
		r.sink.Reject(errRevoked)
		return r.sink, nil
	case r.state == receiving && size <= r.bytes+wire.MaxBodyBytes:
		r.sink = link.NewMessageSink(from, size, func(_ *link.Peer, message []byte) error {
			r.state = filled
			p.request.revocations = 0
			return e.onSpawn(from.Peer(), wire.LargeSpawn, message)
		})
		return r.sink, nil
	}
	return nil, wire.ErrMalformed
}

func (e *Engine) onReturnRoom(from *link.Peer, body []byte) error {
	p := e.peer(from.Rank())
	if r := &p.reservation; len(body) > 0 || r.state != receiving && r.state != revoked || r.partlyReceived() {
		return wire.ErrMalformed
	}
	e.endReservation(p)
	return nil
}

func (e *Engine) endReservation(p *peerState) {
	e.room.reservedBytes -= p.reservation.bytes
	p.reservation = reservation{}
	e.queueRequest(p)
}

// releaseRoom ends the request and the reservation of a peer whose link is closed. Stop its queued tasks first.
func (e *Engine) releaseRoom(p *peerState) {
	if p.request.inWaiting.Listed() {
		e.room.waiting.Remove(p.request.priority, &p.request.inWaiting)
	}
	p.request.bytes = 0
	e.core.Ledger.Link(p.peer.Rank()).WaitsForRoom.Store(false)
	e.endReservation(p)
}

// revokeStalled takes back the room of the peers that have stalled for too long. It takes the lock.
func (e *Engine) revokeStalled() {
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	e.room.stallTimer = nil
	if e.room.waiting.Empty() || e.workers.closing() {
		return
	}
	for _, p := range e.peers {
		if p == nil || p.reservation.state != receiving {
			continue
		}
		r := &p.reservation
		r.stalledChecks++
		if r.sink != nil && r.sink.Len() > r.seenBytes {
			r.seenBytes, r.stalledChecks = r.sink.Len(), 1
		}
		if r.stalledChecks > 1<<min(p.request.revocations, 20) {
			e.room.reservedBytes -= r.bytes
			r.state, r.bytes = revoked, 0
			p.request.revocations++
			if r.partlyReceived() {
				r.sink.Reject(errRevoked)
			}
		}
	}
	e.grantRoom()
}
