package link

import (
	"math/bits"
	"slices"

	"github.com/sluice/sluice/internal/net/wire"
)

// receiptBytes is how many bytes of control frames are read before the next write tells the peer so. A receipt needs no
// write of its own, because a peer can send only a bounded amount until it gets credit or a reply.
const receiptBytes = 4 << 10

// controlOutput holds a lane's encoded control frames, which need no output buffer. Credit bounds their length.
//
// Unlike an item, a control frame cannot be encoded again. So a lane that can reconnect keeps the frames that it has
// written until the peer's receipt. Two buffers take turns, which saves moving the bytes that are kept.
//
// Invariant: if keeps is set, then start-len(older) <= received <= start+sent.
type controlOutput struct {
	// bytes begins at position start of the stream of control frames, and older ends there.
	bytes, older []byte
	start        uint64
	// sent is how many of bytes have been written.
	sent int
	// received is the position up to which the peer has read the stream.
	received uint64
	keeps    bool
}

func (c *controlOutput) queue(kind wire.Kind, body []byte) {
	c.bytes = append(wire.AppendHeader(c.bytes, kind, len(body)), body...)
}

func (c *controlOutput) unsent() []byte { return c.bytes[c.sent:] }

func (c *controlOutput) wrote(n int) {
	c.sent += n
	c.compact()
}

// compact takes the written bytes out of the buffer, once they are most of it and older is free to take them.
func (c *controlOutput) compact() {
	switch {
	case c.sent <= len(c.bytes)/2:
		return
	case !c.keeps:
		c.bytes = c.bytes[:copy(c.bytes, c.unsent())]
	case c.received < c.start:
		return
	default:
		unsent := c.unsent()
		c.older, c.bytes = c.bytes[:c.sent], c.older[:0]
		c.bytes = append(c.bytes, unsent...)
	}
	c.start += uint64(c.sent)
	c.sent = 0
}

// confirm records a receipt, and reports false if it is for bytes that were never written.
func (c *controlOutput) confirm(position uint64) bool {
	if position > c.start+uint64(c.sent) {
		return false
	}
	c.received = max(c.received, position)
	c.compact()
	return true
}

// rewind makes the bytes from a position on unsent again. It reports false if the peer cannot be at that position.
func (c *controlOutput) rewind(position uint64) bool {
	if position < c.received || position > c.start+uint64(c.sent) {
		return false
	}
	if position < c.start {
		c.bytes = slices.Concat(c.older[len(c.older)-int(c.start-position):], c.bytes)
		c.start, c.older = position, c.older[:0]
	}
	c.received, c.sent = position, int(position-c.start)
	return true
}

func (l *Lane) hasControl() bool { return len(l.control.bytes) > l.control.sent || l.creditDue }

// queueCredit queues credit after the queued replies, so a peer gets no more credit until it has read them. It also
// queues a receipt, if one is due.
func (l *Lane) queueCredit() {
	l.creditDue = false
	if l.in.position.ControlBytes-l.in.receipt >= receiptBytes && l.control.keeps {
		l.queueReceipt()
	}
	for ; l.owed != 0; l.owed &= l.owed - 1 {
		class := bits.TrailingZeros(l.owed)
		l.control.queue(wire.Credit, l.node.Body().Uint8(uint8(class)).Uint64(l.credit[class].Advertise()))
	}
}

func (l *Lane) queueReceipt() {
	l.in.receipt = l.in.position.ControlBytes
	l.control.queue(wire.Received, l.node.Body().Uint64(l.in.receipt))
}

func (l *Lane) onReceipt(body []byte) error {
	r := wire.NewReader(body)
	if position := r.Uint64(); r.End() != nil || !l.control.confirm(position) {
		return wire.ErrMalformed
	}
	if l.number.Owned() && !l.path.proved {
		l.path.proved = true
		l.endDialWait()
	}
	return nil
}

func (l *Lane) onCredit(body []byte) error {
	r := wire.NewReader(body)
	class, total := wire.Class(r.Uint8()), r.Uint64()
	if r.End() != nil || class >= wire.Classes {
		return wire.ErrMalformed
	}
	if valid := l.credit[class].Return(total); !valid {
		return wire.ErrMalformed
	}
	if class == wire.Data {
		l.acknowledge(total)
	} else {
		l.peer.useCredit(class)
	}
	return nil
}
