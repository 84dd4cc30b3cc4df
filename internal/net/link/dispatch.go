package link

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/wire"
)

var errNoCredit = errors.New("sent without credit")

// A Sink receives the payload of one item, in order.
type Sink interface {
	// Write accepts a prefix of p. If that is not all of p, nothing more is read from the peer until Resume.
	Write(p []byte) int
	// Window returns the destination of the next bytes, at most limit of them, or nil. The link may read straight into
	// that memory, and then calls Wrote with the number of bytes.
	Window(limit int) []byte
	Wrote(n int)
	// End says that the item is complete or was cut short. The item is acknowledged next, unless the sink has called
	// [Peer.DelayAck]. An error means that the peer broke the protocol.
	End() error
}

// parseFrame handles the frame at the start of the unread bytes, and reports whether enough of it had arrived.
func (p *Peer) parseFrame() (whole bool, err error) {
	in := &p.in
	if len(in.unread) < wire.HeaderBytes {
		return false, nil
	}
	kind, size := wire.ParseHeader(in.unread)
	rest := in.unread[wire.HeaderBytes:]
	switch {
	case kind == wire.Fragment && size > 0 && int64(size) <= in.itemLeft:
		in.unread, in.fragmentLeft = rest, int64(size)
		return true, nil
	case kind == wire.Tail && size > 0 && size == len(in.tail):
		in.unread, in.inTail, in.lastTailBytes = rest, true, size
		return true, nil
	case kind >= wire.Kinds || size > wire.MaxBodyBytes:
		err = wire.ErrMalformed
	case len(rest) < size:
		return false, nil
	default:
		in.unread = rest[size:]
		err = p.dispatch(kind, rest[:size])
	}
	if err != nil {
		return false, fmt.Errorf("rank %d broke the protocol with a frame of kind %d and %d B: %w", p.rank, kind, size, err)
	}
	return true, nil
}

func (p *Peer) dispatch(kind wire.Kind, body []byte) error {
	class := kind.Class()
	if class != wire.Reply {
		if hadCredit := p.credit[class].Take(1); !hadCredit {
			return errNoCredit
		}
	}
	if open := p.node.openers[kind]; open != nil {
		return p.openItem(open, body)
	}
	if class == wire.Query || class == wire.Message {
		p.releaseLazily(class)
	}
	if handle := p.node.handlers[kind]; handle != nil {
		return handle(p, body)
	}
	return wire.ErrMalformed
}

func (p *Peer) openItem(open Opener, body []byte) error {
	in := &p.in
	r := wire.NewReader(body)
	size := r.Int64()
	head := r.Bytes(r.Len())
	if r.End() != nil || size < 0 || in.sink != nil {
		return wire.ErrMalformed
	}
	in.mayFault = false
	sink, err := open(p, size, head)
	if err != nil {
		return err
	}
	in.sink, in.itemLeft, in.bulk = sink, size, size >= sharedBufferBytes
	p.delivered(0)
	return nil
}

func (p *Peer) delivered(n int) {
	in := &p.in
	in.fragmentLeft -= int64(n)
	in.itemLeft -= int64(n)
	if in.itemLeft == 0 {
		sink := in.sink
		in.sink = nil
		if err := sink.End(); err != nil {
			p.Break(fmt.Errorf("rank %d broke the protocol with an item: %w", p.rank, err))
			return
		}
		in.ended++
		p.releaseItems()
	}
}

func (p *Peer) onAbort(body []byte) error {
	if p.in.sink == nil || len(body) > 0 {
		return wire.ErrMalformed
	}
	p.in.itemLeft = 0
	p.delivered(0)
	return nil
}

// releaseItems acknowledges the completely received items, up to the first one whose acknowledgement is delayed.
func (p *Peer) releaseItems() {
	visible := p.in.ended
	if len(p.in.holds) > 0 {
		visible = min(visible, p.in.holds[0])
	}
	if len(p.in.traced) > 0 {
		p.traceAcknowledged(visible)
	}
	// Data credit does not wait for other output, because it completes the peer's copies.
	if credit := &p.credit[wire.Data]; visible > credit.Released() {
		credit.Release(visible - credit.Released())
		p.owed, p.creditDue = p.owed|1<<wire.Data, true
		if p.in.watcher != nil {
			p.in.watcher.Acknowledged(p, visible)
		}
	}
}

// An AckWatcher learns what becomes of a peer's incoming items.
type AckWatcher interface {
	// Rejected is called before a rejected item is acknowledged.
	Rejected(item uint64)
	// Acknowledged says that the items with lower numbers have ended, and that their bytes are visible.
	Acknowledged(from *Peer, items uint64)
}

// WatchAcks sets the watcher of the peer's incoming items, or removes it if w is nil.
func (p *Peer) WatchAcks(w AckWatcher) { p.in.watcher = w }

// Incoming returns the number of the item that is being received.
func (p *Peer) Incoming() uint64 { return p.in.ended }

// DelayAck delays the acknowledgement of the item that is being received, and so of all later ones, until ResumeAck.
func (p *Peer) DelayAck() { p.in.holds = append(p.in.holds, p.Incoming()) }

// ResumeAck undoes one DelayAck of an item.
func (p *Peer) ResumeAck(item uint64) {
	at := slices.Index(p.in.holds, item)
	p.in.holds = slices.Delete(p.in.holds, at, at+1)
	p.releaseItems()
	p.markUrgent()
}

// DelaysAck reports whether any of the peer's items is held, so that its bytes may still be written to their destination.
func (p *Peer) DelaysAck() bool { return len(p.in.holds) > 0 }

// Reject informs the peer that an item has failed. The item must not have been acknowledged yet.
func (p *Peer) Reject(item uint64, err *fault.Error) {
	p.traceRejected(item, err)
	if p.in.watcher != nil {
		p.in.watcher.Rejected(item)
	}
	p.Post(wire.Reject, wire.AppendError(p.node.Body().Uint64(item), err))
}
