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
	// Write accepts a prefix of p. If that is not all of p, nothing more is read from the lane until Resume.
	Write(p []byte) int
	// Window returns the destination of the next bytes, at most limit of them, or nil. The link may read straight into
	// that memory, and then calls Wrote with the number of bytes.
	Window(limit int) []byte
	Wrote(n int)
	// End says that the item is complete or was cut short. The item is acknowledged next, unless the sink has called
	// [Lane.DelayAck]. An error means that the peer broke the protocol.
	End() error
}

// parseFrame handles the frame at the start of the unread bytes, and reports whether enough of it had arrived.
func (l *Lane) parseFrame() (whole bool, err error) {
	in := &l.in
	if len(in.unread) < wire.HeaderBytes {
		return false, nil
	}
	kind, size := wire.ParseHeader(in.unread)
	rest := in.unread[wire.HeaderBytes:]
	switch {
	case kind == wire.Fragment && size > 0 && int64(size) <= in.itemLeft:
		in.unread, in.fragmentLeft = rest, int64(size)
		in.position.ItemBytes += wire.HeaderBytes
		return true, nil
	case kind == wire.Tail && size > 0 && size == len(in.tail):
		in.unread, in.inTail, in.lastTailBytes = rest, true, size
		in.position.ControlBytes += wire.HeaderBytes
		return true, nil
	case kind >= wire.Kinds || size > wire.MaxBodyBytes:
		err = wire.ErrMalformed
	case len(rest) < size:
		return false, nil
	default:
		in.unread = rest[size:]
		err = l.dispatch(kind, rest[:size])
	}
	if err != nil {
		return false, fmt.Errorf("rank %d broke the protocol with a frame of kind %d and %d B: %w", l.rank, kind, size, err)
	}
	return true, nil
}

func (l *Lane) dispatch(kind wire.Kind, body []byte) error {
	class := kind.Class()
	if class != wire.Reply {
		if hadCredit := l.credit[class].Take(1); !hadCredit {
			return errNoCredit
		}
	}
	if open := l.node.openers[kind]; open != nil {
		return l.openItem(open, body)
	}
	if kind == wire.Abort {
		return l.onAbort(body)
	}
	l.in.position.ControlBytes += uint64(wire.HeaderBytes + len(body))
	if handle := l.node.handlers[kind]; handle != nil && l.isMain() {
		if class == wire.Query || class == wire.Message {
			l.peer.releaseLazily(class)
		}
		return handle(l.peer, body)
	}
	switch kind {
	case wire.Credit:
		return l.onCredit(body)
	case wire.Reject:
		return l.onReject(body)
	case wire.Received:
		return l.onReceipt(body)
	}
	return wire.ErrMalformed
}

func (l *Lane) openItem(open Opener, body []byte) error {
	in := &l.in
	r := wire.NewReader(body)
	size := r.Int64()
	head := r.Bytes(r.Len())
	if r.End() != nil || size < 0 || in.sink != nil || l.number.Owned() {
		return wire.ErrMalformed
	}
	in.mayFault = false
	sink, err := open(l, size, head)
	if err != nil {
		return err
	}
	in.sink, in.itemLeft, in.bulk = sink, size, size >= sharedBufferBytes || size >= LargeBytes && !l.isMain()
	in.position.ItemBytes = int64(wire.HeaderBytes + len(body))
	l.delivered(0)
	return nil
}

func (l *Lane) delivered(n int) {
	in := &l.in
	in.fragmentLeft -= int64(n)
	in.itemLeft -= int64(n)
	in.position.ItemBytes += int64(n)
	if in.itemLeft == 0 {
		sink := in.sink
		in.sink = nil
		if err := sink.End(); err != nil {
			l.peer.Break(fmt.Errorf("rank %d broke the protocol with an item: %w", l.rank, err))
			return
		}
		in.position.Items++
		in.position.ItemBytes = 0
		l.releaseItems()
	}
}

func (l *Lane) onAbort(body []byte) error {
	if l.in.sink == nil || len(body) > 0 {
		return wire.ErrMalformed
	}
	l.in.itemLeft = 0
	l.delivered(0)
	return nil
}

// releaseItems acknowledges the completely received items, up to the first one whose acknowledgement is delayed.
func (l *Lane) releaseItems() {
	visible := l.in.position.Items
	if len(l.in.holds) > 0 {
		visible = min(visible, l.in.holds[0])
	}
	if len(l.in.traced) > 0 {
		l.traceAcknowledged(visible)
	}
	// Data credit does not wait for other output, because it completes the peer's copies.
	if credit := &l.credit[wire.Data]; visible > credit.Released() {
		credit.Release(visible - credit.Released())
		l.owed, l.creditDue = l.owed|1<<wire.Data, true
		if l.in.watcher != nil {
			l.in.watcher.Acknowledged(l, visible)
		}
	}
}

// An AckWatcher learns what becomes of a lane's incoming items.
type AckWatcher interface {
	// Rejected is called before a rejected item is acknowledged.
	Rejected(item uint64)
	// Acknowledged says that the items with lower numbers have ended, and that their bytes are visible.
	Acknowledged(from *Lane, items uint64)
}

// WatchAcks sets the watcher of the lane's incoming items, or removes it if w is nil.
func (l *Lane) WatchAcks(w AckWatcher) { l.in.watcher = w }

// Incoming returns the number of the item that is being received.
func (l *Lane) Incoming() uint64 { return l.in.position.Items }

// DelayAck delays the acknowledgement of the item that is being received, and so of all later ones, until ResumeAck.
func (l *Lane) DelayAck() { l.in.holds = append(l.in.holds, l.Incoming()) }

// ResumeAck undoes one DelayAck of an item.
func (l *Lane) ResumeAck(item uint64) {
	at := slices.Index(l.in.holds, item)
	l.in.holds = slices.Delete(l.in.holds, at, at+1)
	l.releaseItems()
	l.markUrgent()
}

// Reject informs the peer that an item has failed. The item must not have been acknowledged yet.
func (l *Lane) Reject(item uint64, err *fault.Error) {
	l.traceRejected(item, err)
	if l.in.watcher != nil {
		l.in.watcher.Rejected(item)
	}
	if l.state != down {
		l.control.queue(wire.Reject, wire.AppendError(l.node.Body().Uint64(item), err))
		l.markUrgent()
	}
}
