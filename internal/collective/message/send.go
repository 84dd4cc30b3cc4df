package message

import (
	"context"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

type sendState uint8

const (
	queued  sendState = iota // Its envelope is not at the receiver.
	offered                  // Its envelope has been sent without credit, and may come back.
	sent                     // Its envelope is at the receiver, who will answer it.
	ended                    // It has a result.
)

// A send is one message at its sender. It implements ops.Body and ops.Stopper.
type send struct {
	operation
	peer  *peer
	id    uint64
	tag   int
	state sendState

	content
	// The data is either src or value.
	src    region.Region
	value  []byte
	inline bool
	// exposed is set once the receiver has been told where src is.
	exposed bool
	// item is set while the link is sending a long value.
	item *link.Message

	// credit is how much of the window the send has taken.
	credit int64
	// withdrawal is set once the receiver has been asked to give the message up.
	withdrawal *fault.Error

	inTag                                            place[*send]
	inQueue, inCandidates, inUnconfirmed, inDraining fifo.Link[*send]
}

// Send submits a send of a region's elements.
func (e *Engine) Send(ctx context.Context, call *Call, src *region.Region, after []event.ID) event.ID {
	if err := e.checkRegion(src); err != nil {
		return e.Refuse(ledger.Send, call, err)
	}
	return e.submitSend(ctx, call, contentOf(src), src, nil, after)
}

// SendValue submits a send of an encoded value, which it keeps. valueType must be the same text at both ends.
func (e *Engine) SendValue(ctx context.Context, call *Call, valueType string, value []byte, after []event.ID) event.ID {
	if len(value) > MaxValueBytes {
		return e.Refuse(ledger.Send, call, fault.New(fault.Invalid,
			"the value has %d B, and the limit is %d; put the data in a region and send that", len(value), MaxValueBytes))
	}
	return e.submitSend(ctx, call, content{valueType: valueType, bytes: int64(len(value))}, &region.Region{}, value, after)
}

func (e *Engine) submitSend(ctx context.Context, call *Call, c content, src *region.Region, value []byte, after []event.ID) event.ID {
	if err := e.checkCall(ledger.Send, call); err != nil {
		return e.Refuse(ledger.Send, call, err)
	}
	from := e.originOf(ctx, ledger.Send)
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	ticket, err := e.core.AdmitFor(ctx, from.task, e.rank, call.Peer, len(value))
	if err == nil {
		// A verdict may have come while the submit waited for its ticket.
		err = e.core.RankError(call.Peer)
	}
	if err != nil {
		e.core.ReturnTicket(ticket)
		return e.notAdmitted(ledger.Send, call, &from, err)
	}
	s := e.spareSends.Get()
	id := e.core.Open(&s.Op, s, ledger.Send, ticket)
	s.describe(e, call, &from, ledger.Message{From: e.rank, To: call.Peer, Tag: call.Tag, Bytes: c.bytes, Site: call.Site})
	s.peer, s.id, s.tag, s.state = e.peer(call.Peer), id.Number, call.Tag, queued
	s.content, s.src, s.value = c, *src, value
	s.inline = c.bytes == 0 || c.bytes <= maxInlineBytes && (c.isValue() || src.Place.OnHost())
	s.exposed, s.credit = false, 0
	e.sends[s.id] = s
	e.core.LaunchAlways(&s.Op, after)
	if !s.started {
		s.Entry.Raise(ledger.Shared) // Its receive may come to wait for its preconditions.
	}
	s.peer.noteReply()
	s.peer.enqueue(s)
	return id
}

// Start implements ops.Body.
func (s *send) Start() {
	s.started = true
	s.SetActive(false)
	if err := s.PreconditionError(); err != nil {
		s.fail(err)
		s.engine.core.FailWithPreconditions(&s.Op)
		return
	}
	if s.state == ended {
		s.settle()
		return
	}
	s.Entry.Set(ledger.Started, ledger.OnReceiver, s.peer.awaitedRank())
	if s.state != queued && s.withdrawal == nil {
		s.postReady()
	}
}

// fail turns the message into one that fails the receive which it is matched with. The caller then fails the event.
func (s *send) fail(err *fault.Error) {
	s.keepPlace(err)
	s.value = nil
	if s.state == offered || s.state == sent {
		s.postFailure()
	}
}

func (s *send) postFailure() {
	s.peer.post(wire.Withdraw, wire.AppendLongError(s.engine.node.Body().Uint64(s.id).Bool(true), s.failure, maxFailureBytes))
}

// failToRead fails a send whose source cannot be read.
func (s *send) failToRead(err *fault.Error) {
	s.fail(err.In("source"))
	s.engine.core.Finish(&s.Op, s.failure.In(s.Name()))
}

// postEnvelope sends the envelope, with the data or its address if the send has started.
func (s *send) postEnvelope(flags uint8) {
	p := s.peer
	if s.inline {
		flags |= isInline
	}
	b := s.engine.node.Body().Uint64(s.id).Uint8(flags).Int64(int64(s.tag))
	b = b.Text(s.valueType, maxTypeBytes).Int64(s.element.Bytes).Uint32(uint32(s.element.Class)).Int64(s.bytes)
	var err *fault.Error
	if s.started && s.failure == nil {
		var withData wire.Body
		withData, err = s.appendData(b)
		if err == nil {
			b = withData
			b[idBytes] |= isReady
		}
	}
	// The first envelope since the peer was last heard from is sent at once. Later ones share a write.
	p.postInBurst(wire.Envelope, b, p.inBurst)
	p.inBurst = true
	if err != nil {
		s.failToRead(err)
	} else if s.failure != nil {
		s.postFailure()
	}
}

func (s *send) postReady() {
	b, err := s.appendData(s.engine.node.Body().Uint64(s.id))
	if err != nil {
		s.failToRead(err)
		return
	}
	s.peer.post(wire.Ready, b)
}

// Stop implements ops.Stopper. Even a send that has not started waits for the receiver's answer, because a receive could
// be matched with its envelope until then.
func (s *send) Stop(err *fault.Error) {
	s.withdraw(err)
	s.engine.core.SkipPreconditions(&s.Op)
}

// GiveUp implements ops.Stopper. It does not abandon a canceled send, because only the receiver's answer can tell
// whether the message was delivered, and the event must say that.
func (*send) GiveUp(*fault.Error) {}

// withdraw takes the message out of the matching with err, unless it is delivered first.
func (s *send) withdraw(err *fault.Error) {
	switch {
	case s.state == queued:
		s.end(region.PathNone, err)
	case s.state != ended && s.withdrawal == nil:
		s.withdrawal = err
		s.peer.post(wire.Withdraw, wire.AppendError(s.engine.node.Body().Uint64(s.id).Bool(false), err))
		if s.item != nil {
			s.peer.link.Withdraw(&s.item.Item, err)
		}
	}
}

// end gives the send its result, and passes its credit on.
func (s *send) end(path region.Path, err *fault.Error) {
	e, p := s.engine, s.peer
	p.remove(s)
	if s.inUnconfirmed.Listed() {
		e.unconfirmed.Remove(&s.inUnconfirmed)
	}
	delete(e.sends, s.id)
	s.state, s.path, s.result = ended, path, err
	if s.item != nil {
		e.draining.Push(&s.inDraining, s)
		if err != nil {
			p.link.Withdraw(&s.item.Item, err)
		}
	}
	s.settle()
	p.transmit()
}

// settle fires the event of a send that has ended, if it can, and frees the send once both have happened.
func (s *send) settle() {
	switch {
	case s.state != ended || s.item != nil:
	case !s.open:
		s.value, s.withdrawal = nil, nil
		s.clear()
		s.engine.spareSends.Put(s)
	case s.started:
		s.finish()
	}
}

// Recycle implements ops.Body.
func (s *send) Recycle() {
	s.open = false
	s.settle()
}
