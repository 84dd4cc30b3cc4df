package link

import "github.com/sluice/sluice/internal/net/wire"

const (
	// ownBufferBytes is the size of each peer's own read buffer, which can hold any frame but a Fragment.
	ownBufferBytes = wire.HeaderBytes + wire.MaxBodyBytes
	// A peer borrows a larger buffer for each read, and keeps it while paused. If none is left, it uses its own.
	sharedBufferBytes = 128 << 10
	sharedBuffers     = 4
	// A contiguous run of at least minWindowBytes is read straight into its destination.
	minWindowBytes = 16 << 10
)

// input is the state of reading from one peer.
type input struct {
	// unread is the bytes that have not been parsed. It points into borrowed if that is set, and otherwise into own.
	unread, own []byte
	borrowed    *[sharedBufferBytes]byte
	// paused is set from a sink's short write until Resume.
	paused bool

	// sink receives the open item, which has itemLeft bytes to come. fragmentLeft of them are in the current frame.
	sink                   Sink
	itemLeft, fragmentLeft int64
	// bulk is set if the last item was large. The next probably is too, so its payload should stay in the socket until
	// its destination is known.
	bulk bool
	// mayFault is set if the memory from Sink.Window may fault. With noWindows too, the link reads into a buffer.
	mayFault, noWindows bool

	// tail is the room for the rest of an expected tail (tail.go). inTail is set once its header has been read.
	tail     []byte
	tailDone func(*Peer)
	inTail   bool
	// lastTailBytes is the size of the latest tail, if the last read began one.
	lastTailBytes int

	// ended counts the items whose last byte has been read. holds lists the items whose bytes are not all visible yet.
	ended uint64
	holds []uint64
	// traced has the traced items that are not acknowledged yet.
	traced []tracedItem
	// watcher is nil unless something depends on an item that is not acknowledged yet.
	watcher AckWatcher
}

// receive reads and dispatches up to about turnBytes. Only a read that finds nothing clears readable. After a short
// read, that last read is left to the next poll, so that the replies are written first.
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
		budget -= n
		if !filled || budget <= 0 {
			p.markActive()
			return
		}
	}
}

// read reads once and parses the bytes. It reports whether they filled the buffer, so that more may be waiting.
func (p *Peer) read() (n int, filled bool) {
	in := &p.in
	if in.inTail {
		n = p.readInto(in.tail)
		if n > 0 {
			p.tailArrived(n)
		}
		return n, false
	}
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
	if in.lastTailBytes >= p.directTailBytes() {
		buffer = buffer[:min(len(in.unread)+tailLeadBytes, len(buffer))]
	} else if (!in.bulk || in.fragmentLeft > 0) && p.node.lentReadBuffers < sharedBuffers {
		p.node.lentReadBuffers++
		in.borrowed = p.node.readBuffers.Get()
		buffer = in.borrowed[:limit]
	}
	kept := copy(buffer, in.unread)
	n = p.readInto(buffer[kept:])
	if n > 0 {
		in.lastTailBytes = 0
	}
	if p.conn != nil {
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

// parse handles the unread bytes, until it meets a partial frame or a full sink.
func (p *Peer) parse() {
	in := &p.in
	for len(in.unread) > 0 {
		if in.fragmentLeft > 0 {
			payload := in.unread[:min(int64(len(in.unread)), in.fragmentLeft)]
			n := in.sink.Write(payload)
			in.unread = in.unread[n:]
			p.delivered(n)
			if n < len(payload) {
				p.setPaused(true)
				break
			}
			continue
		}
		if in.inTail {
			n := copy(in.tail, in.unread)
			in.unread = in.unread[n:]
			p.tailArrived(n)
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
	p.node.lentReadBuffers--
	p.node.readBuffers.Put(p.in.borrowed)
	p.in.borrowed = nil
}

func (p *Peer) setPaused(paused bool) {
	p.in.paused = paused
	p.counters.Paused.Store(paused)
}

// Resume continues to read from a peer whose sink was full.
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
	in.tail, in.inTail = nil, false
	p.setPaused(false)
}
