//go:build cgo

package ucx

import (
	"errors"
	"io"

	"github.com/sluice/sluice/internal/net/wire"
)

// windowBytes returns the size of each ring, which limits a peer's unread bytes. The peers share a fixed budget.
func windowBytes(ranks int) int {
	const budget, least, most = 16 << 20, 256 << 10, 2 << 20
	return min(max(budget/max(ranks-1, 1), least), most)
}

// headerBytes is the size of a header: the receiver's token, and then the fields.
const headerBytes = 16 + 8 + 8 + 1

var errOverrun = errors.New("the peer sent a message outside its window")

// A header starts each active message.
type header struct {
	// position is the payload's offset in the sender's stream. read is how many bytes the sender has itself read.
	position, read uint64
	// last says that the stream ends at position.
	last bool
}

func (h header) append(b wire.Body, to *token) wire.Body {
	return append(b, to[:]...).Uint64(h.position).Uint64(h.read).Bool(h.last)
}

// An inbox reassembles a stream, because UCX may deliver messages out of order.
//
// Invariant: advertised <= read <= contiguous <= furthest <= read + len(ring), all running totals.
type inbox struct {
	ring []byte
	// arrived counts the received bytes. When it equals furthest there is no gap, and contiguous catches up.
	arrived, furthest, contiguous uint64
	// origin is the position at the start of the ring. It advances whenever the ring is empty, so a reader that keeps
	// up uses only a small part of the ring, which stays in the cache.
	origin uint64
	// advertised is the last value of read that was sent to the peer.
	read, advertised uint64
	// started is set by the first message, and ended by the last.
	started, ended bool
}

// from returns the ring from a position to where it wraps.
func (in *inbox) from(position uint64) []byte {
	return in.ring[(position-in.origin)%uint64(len(in.ring)):]
}

func (in *inbox) store(h header, payload []byte) error {
	size, limit := uint64(len(payload)), in.read+uint64(len(in.ring))
	if h.position > limit || size > limit-h.position || size > 0 && h.position < in.contiguous {
		return errOverrun
	}
	copy(in.ring, payload[copy(in.from(h.position), payload):])
	in.started, in.ended = true, in.ended || h.last
	in.arrived += size
	in.furthest = max(in.furthest, h.position+size)
	if in.arrived == in.furthest {
		in.contiguous = in.furthest
	}
	return nil
}

func (in *inbox) load(p []byte) int {
	p = p[:min(uint64(len(p)), in.contiguous-in.read)]
	copy(p[copy(p, in.from(in.read)):], in.ring)
	in.read += uint64(len(p))
	if in.read == in.furthest {
		in.origin = in.read
	}
	return len(p)
}

// received implements listener. It drops any message that lacks the token of a conn.
func (n *network) received(raw, payload []byte) {
	if len(raw) != headerBytes {
		return
	}
	c := n.conns[token(raw)]
	if c == nil || c.err != nil {
		return
	}
	r := wire.NewReader(raw[len(c.token):])
	h := header{position: r.Uint64(), read: r.Uint64(), last: r.Bool()}
	err := errOverrun
	if h.read <= c.out.sent {
		err = c.in.store(h, payload)
	}
	if err != nil {
		c.fail(err)
		return
	}
	if len(payload) > 0 || h.last || c.out.full && h.read > c.out.read {
		c.notify()
	}
	c.out.read = max(c.out.read, h.read)
	if h.last {
		c.deferWork()
	}
}

func (c *conn) Read(p []byte) (int, error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	switch in := &c.in; {
	case in.read < in.contiguous:
		n := in.load(p)
		c.returnCredit()
		return n, nil
	case in.ended && in.read == in.furthest:
		return 0, io.EOF
	}
	return 0, c.err
}

func (c *conn) creditDue() bool { return c.in.read-c.in.advertised >= uint64(len(c.in.ring)/4) }

// returnCredit sends credit in a message of its own, if data messages have left a quarter of the window unreturned.
func (c *conn) returnCredit() {
	if c.creditDue() && !c.out.credit.busy && c.err == nil && !c.in.ended {
		c.send(&c.out.credit, 0, false)
	}
}
