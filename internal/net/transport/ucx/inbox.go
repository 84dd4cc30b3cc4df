//go:build cgo

package ucx

import (
	"errors"
	"io"

	"github.com/sluice/sluice/internal/net/wire"
)

// windowBytes returns the size of each ring in a job, and so the most that a peer can have
// sent and we have not read. The peers share a budget.
func windowBytes(ranks int) int {
	const budget, least, most = 16 << 20, 256 << 10, 2 << 20
	return min(max(budget/max(ranks-1, 1), least), most)
}

// headerBytes is the size of a header: the receiver's token, and then the fields.
const headerBytes = 16 + 8 + 8 + 1

var errOverrun = errors.New("the peer sent a message outside its window")

// A header leads each active message.
type header struct {
	// position is that of the payload in the sender's stream, and read is how much of
	// the receiver's stream the sender has read.
	position, read uint64
	// last says that the stream ends at position.
	last bool
}

func (h header) append(b wire.Body, to *token) wire.Body {
	return append(b, to[:]...).Uint64(h.position).Uint64(h.read).Bool(h.last)
}

// An inbox puts a stream together, since UCX does not promise to keep messages in order.
//
// Invariant: told <= read <= whole <= furthest <= read + len(ring), all running totals.
type inbox struct {
	ring []byte
	// arrived counts the bytes that have come. When that equals furthest, no gap is
	// left, and whole catches up.
	arrived, furthest, contiguous uint64
	// origin is the position that lies at the start of the ring. It moves up whenever the
	// ring is empty, so a reader that keeps up touches little of it, and finds that in the cache.
	origin uint64
	// advertised is what the peer knows of read.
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
	if in.arrived, in.furthest = in.arrived+size, max(in.furthest, h.position+size); in.arrived == in.furthest {
		in.contiguous = in.furthest
	}
	return nil
}

func (in *inbox) load(p []byte) int {
	p = p[:min(uint64(len(p)), in.contiguous-in.read)]
	copy(p[copy(p, in.from(in.read)):], in.ring)
	if in.read += uint64(len(p)); in.read == in.furthest {
		in.origin = in.read
	}
	return len(p)
}

// received implements listener. It drops whatever does not bear a token of ours.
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
	if h.read > c.out.sent || c.in.store(h, payload) != nil {
		c.fail(errOverrun)
		return
	}
	if len(payload) > 0 || h.last || c.out.full && h.read > c.out.read {
		c.notify()
	}
	if c.out.read = max(c.out.read, h.read); h.last {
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

// returnCredit is for when no bytes of ours have carried it.
func (c *conn) returnCredit() {
	if c.creditDue() && !c.out.credit.busy && c.err == nil && !c.in.ended {
		c.send(&c.out.credit, 0, false)
	}
}
