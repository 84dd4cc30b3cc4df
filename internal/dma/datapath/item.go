package datapath

import (
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/counter"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// An Outgoing is a copy on its way to a peer, as an item of the link. The paths that leave the rank embed it.
type Outgoing struct {
	Copy *Copy
	Peer *link.Peer
	Item link.Item
}

// Send queues the item for the copy's destination. The caller must have set the item's Source, Size and options.
func (o *Outgoing) Send(env *Env, c *Copy, kind wire.Kind) {
	o.Copy, o.Peer = c, env.Node.Peer(c.Dst.Rank())
	o.Item.Entry = c.Entry
	c.Stopper = o
	o.Peer.Send(kind, c.appendHead(env.Node.Body(), kind), &o.Item)
}

// Stop withdraws the item.
func (o *Outgoing) Stop(err *fault.Error) { o.Peer.Withdraw(&o.Item, err) }

// FinishOrReplan ends the copy once the link is done with the item. But if either rank has refused the path, it calls
// recordRefusal, and the copy takes another path.
func (o *Outgoing) FinishOrReplan(err *fault.Error, recordRefusal func(*fault.Error)) {
	switch c := o.Copy; {
	case o.Item.InDoubt:
		c.Owner.FinishInDoubt(err)
	case err == nil || err.Code != fault.Unshared && err.Code != fault.NeverShared:
		c.Owner.Finish(err)
	case c.Err != nil:
		c.Owner.Finish(c.Err)
	default:
		recordRefusal(err)
		c.Owner.Replan()
	}
}

// Refusal returns the error with which this rank refuses a path for now.
func (e *Env) Refusal(reason error) *fault.Error {
	return fault.New(fault.Unshared, "rank %d: %w", e.Rank, reason)
}

// LastingRefusal is like Refusal, for a cause that also holds for all later copies between the same two memories.
func (e *Env) LastingRefusal(reason error) *fault.Error {
	return fault.New(fault.NeverShared, "rank %d: %w", e.Rank, reason)
}

// ResumeAck lets the link acknowledge a peer's item that a path has held, and first rejects it if err is not nil.
func (e *Env) ResumeAck(from *link.Lane, item uint64, err *fault.Error) {
	if err != nil {
		from.Reject(item, err)
	}
	from.ResumeAck(item)
	e.Confirm()
}

// A Head is the engine's part of the opening frame of a Put, a Reserve or an Offer. On the wire it is the destination,
// then the kernel and the serial number, then any signal, and then the trace span if the copy is traced. An Offer never
// has the kernel and the serial number. The others leave them out if both are zero and nothing follows. The
// head of a PutPiece is Position and then the head of a Put, which has no signal.
type Head struct {
	Position int64
	Dst      End
	Kernel   arith.Kernel
	// Serial and Signal are as in Copy.
	Serial uint64
	Signal counter.Signal
}

// The longest head must fit an item.
var _ [link.MaxHeadBytes - (4 + 12 + layout.MaxEncodedBytes + 1 + 8 + counter.SignalBytes + ops.SpanBytes)]struct{}

// ReadHead tells a lone signal from a lone span by its length.
var _ [ops.SpanBytes - counter.SignalBytes - 1]struct{}

func (c *Copy) appendHead(b wire.Body, kind wire.Kind) wire.Body {
	b = c.Dst.Append(b)
	traced := c.Entry.Span.Own
	signaled := c.Signal.IsSet() && !c.SignalFollows
	if kind != wire.Offer && (c.Kernel != 0 || c.Serial != 0 || signaled || traced) {
		b = b.Uint8(uint8(c.Kernel)).Uint64(c.Serial)
	}
	if signaled {
		b = c.Signal.Append(b)
	}
	if traced {
		b = ops.AppendSpan(b, &c.Entry.Span)
	}
	return b
}

// ReadHead decodes the head of the item that a peer is opening. If the copy is traced, this rank joins the trace.
func (e *Env) ReadHead(h *Head, from *link.Lane, kind wire.Kind, size int64, head []byte) error {
	r := wire.NewReader(head)
	h.Position = 0
	if kind == wire.PutPiece {
		h.Position = r.Int64()
	}
	h.Dst.Read(&r, e.Rank)
	h.Kernel, h.Serial, h.Signal.Counter = 0, 0, 0
	if kind != wire.Offer && r.Len() > 0 {
		h.Kernel, h.Serial = arith.Kernel(r.Uint8()), r.Uint64()
	}
	if r.Len() > 0 && r.Len() != ops.SpanBytes {
		h.Signal.Read(&r)
	}
	if r.Len() > 0 {
		e.follow(h, from, ops.ReadSpan(&r), kind == wire.PutPiece, size)
	}
	if r.End() != nil || !h.Dst.Accepts(h.Kernel) {
		return wire.ErrMalformed
	}
	return nil
}

// HoldSignal keeps the signal in the head of the item that a peer is opening, if it has one, until the item's bytes are
// visible. It returns an error if the item must be rejected.
func (e *Env) HoldSignal(h *Head, from *link.Lane) *fault.Error {
	if !h.Signal.IsSet() {
		return nil
	}
	return e.Counters.Hold(from, &h.Signal)
}
