package link

import "github.com/sluice/sluice/internal/net/wire"

const (
	// ownBufferBytes is the size of each peer's own buffer, which any frame fits.
	ownBufferBytes = wire.HeaderBytes + wire.MaxBodyBytes
	// Peers borrow a larger buffer for each read. One that is paused keeps it,
	// and once all are kept the others make do with their own.
	sharedBufferBytes = 128 << 10
	sharedBuffers     = 4
	// A run of at least windowBytes is read straight into its destination.
	minWindowBytes = 16 << 10
)

type readBuffers struct {
	free [][]byte
	made int
}

func (r *readBuffers) get() []byte {
	if n := len(r.free); n > 0 {
		b := r.free[n-1]
		r.free = r.free[:n-1]
		return b
	}
	if r.made == sharedBuffers {
		return nil
	}
	r.made++
	return make([]byte, sharedBufferBytes)
}

// input is what has been read from one peer and not yet dealt with.
type input struct {
	// unread lies in borrowed if there is one, and else in own.
	unread, own, borrowed []byte
	// paused is set from a sink's short write until Resume.
	paused bool

	// sink is that of the open item, which has itemLeft bytes to come,
	// fragmentLeft of them in the current frame.
	sink                   Sink
	itemLeft, fragmentLeft int64
	// bulk is set if the last item was large: the next probably is too, and is
	// better left in the socket until its destination is known.
	bulk bool
	// mayFault is set if the sink's windows may, and then noWindows if they are not to be used.
	mayFault, noWindows bool

	// ended counts the items whose last byte has been read, and holds has the
	// numbers of those whose bytes are not all visible yet.
	ended uint64
	holds []uint64
	// traced has the traced items that are not acknowledged yet.
	traced []tracedItem
}

// receive reads and dispatches for one turn. Only a read that finds nothing
// clears readable, and that read waits for the next poll, after our replies.
func (p *Peer) receive() {
	if !p.readable || p.in.paused {
		return
	}
	p.parse()
	for budget := turnBytes; p.conn != nil && !p.in.paused; {
		n, filled := p.read()
		if n == 0 {
			p.readable = false
			return
		}
		p.node.moved = true
		if budget -= n; !filled || budget <= 0 {
			p.markActive()
			return
		}
	}
}

// read does one read and deals with its bytes. It reports whether they filled
// the space that there was.
func (p *Peer) read() (n int, filled bool) {
	in := &p.in
	limit := sharedBufferBytes
	if in.fragmentLeft >= minWindowBytes {
		switch window := in.sink.Window(int(in.fragmentLeft)); {
		case len(window) >= minWindowBytes:
			n, ok := p.readWindow(window)
			if !ok {
				break
			}
			if n > 0 {
				in.sink.Wrote(n)
				p.delivered(n)
			}
			return n, n == len(window)
		case len(window) > 0 && len(window) < NarrowRunBytes:
			limit = narrowReadBytes
		}
	}
	buffer := in.own
	if !in.bulk || in.fragmentLeft > 0 {
		if in.borrowed = p.node.readBuffers.get(); in.borrowed != nil {
			buffer = in.borrowed[:limit]
		}
	}
	kept := copy(buffer, in.unread)
	if n = p.readInto(buffer[kept:]); p.conn != nil {
		in.unread = buffer[:kept+n]
		p.parse()
	}
	return n, kept+n == len(buffer)
}

func (p *Peer) readInto(b []byte) int {
	n, err := p.conn.Read(b)
	if err != nil {
		p.Break(err)
		return 0
	}
	return n
}

// parse deals with the unread bytes, up to a partial frame or a sink that is full.
func (p *Peer) parse() {
	in := &p.in
	for len(in.unread) > 0 {
		if in.fragmentLeft > 0 {
			payload := in.unread[:min(int64(len(in.unread)), in.fragmentLeft)]
			n := in.sink.Write(payload)
			in.unread = in.unread[n:]
			if p.delivered(n); n < len(payload) {
				p.setPaused(true)
				break
			}
			continue
		}
		if whole, err := p.parseFrame(); err != nil {
			p.Break(err)
		} else if !whole {
			break
		}
	}
	if in.borrowed != nil && len(in.unread) <= len(in.own) {
		in.unread = in.own[:copy(in.own, in.unread)]
		p.returnBuffer()
	}
}

func (p *Peer) returnBuffer() {
	buffers := &p.node.readBuffers
	buffers.free, p.in.borrowed = append(buffers.free, p.in.borrowed), nil
}

func (p *Peer) setPaused(paused bool) {
	p.in.paused = paused
	p.counters.Paused.Store(paused)
}

// Resume goes on reading from a peer whose sink had been full.
func (p *Peer) Resume() {
	if p.in.paused {
		p.setPaused(false)
		p.markActive()
		p.node.owner.WakePoller()
	}
}

func (p *Peer) endInput() {
	in := &p.in
	if in.sink != nil {
		_ = in.sink.End() // The connection is ending anyway.
	}
	if in.borrowed != nil {
		p.returnBuffer()
	}
	in.sink, in.unread, in.itemLeft, in.fragmentLeft = nil, nil, 0, 0
	p.setPaused(false)
}
