package link

import "github.com/sluice/sluice/internal/net/wire"

const (
	// ownBufferBytes is the size of each lane's own read buffer, which can hold any frame but a Fragment.
	ownBufferBytes = wire.HeaderBytes + wire.MaxBodyBytes
	// A lane borrows a larger buffer for each read, and keeps it while paused. If none is left, it uses its own.
	sharedBufferBytes = 128 << 10
	sharedBuffers     = 4
	// A contiguous run of at least minWindowBytes is read straight into its destination.
	minWindowBytes = 16 << 10
)

// input is the state of reading one lane.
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

	// position is what has been parsed. receipt is the count of control bytes that the peer has last been sent.
	position wire.Position
	receipt  uint64
	// holds lists the items whose bytes are not all visible yet.
	holds []uint64
	// traced has the traced items that are not acknowledged yet.
	traced []tracedItem
	// watcher is nil unless something depends on an item that is not acknowledged yet.
	watcher AckWatcher
}

// receive reads and dispatches up to about turnBytes. Only a read that finds nothing clears readable. After a short
// read, that last read is left to the next poll, so that the replies are written first.
func (l *Lane) receive() {
	if !l.readable || l.in.paused || l.step != nil {
		return
	}
	l.parse()
	for budget := turnBytes; l.conn != nil && !l.in.paused; {
		if l.unlockable != nil && l.readsInSteps() {
			l.queueStep()
			return
		}
		n, filled := l.read()
		if n == 0 {
			l.readable = false
			return
		}
		l.node.moved = true
		budget -= n
		if !filled || budget <= 0 {
			l.markActive()
			return
		}
	}
}

// afterRead arranges the next read, after one that receive did not make.
func (l *Lane) afterRead(n int) {
	l.readable = n > 0 && l.conn != nil
	if l.readable {
		l.node.moved = true
		l.markActive()
	}
}

// bufferedReadBytes returns how much to read into a buffer at once, given the sink's next window.
func bufferedReadBytes(window []byte) int {
	if len(window) > 0 && len(window) < NarrowRunBytes {
		return narrowReadBytes
	}
	return sharedBufferBytes
}

// read reads once and parses the bytes. It reports whether they filled the buffer, so that more may be waiting.
func (l *Lane) read() (n int, filled bool) {
	in := &l.in
	if in.inTail {
		n = l.readInto(in.tail)
		if n > 0 {
			l.tailArrived(n)
		}
		return n, false
	}
	limit := sharedBufferBytes
	if in.fragmentLeft >= minWindowBytes {
		window := in.sink.Window(int(in.fragmentLeft))
		if len(window) >= minWindowBytes {
			if n, ok := l.readIntoSink(window); ok {
				return n, n == len(window)
			}
		}
		limit = bufferedReadBytes(window)
	}
	buffer := in.own
	if in.lastTailBytes >= l.directTailBytes() {
		buffer = buffer[:min(len(in.unread)+tailLeadBytes, len(buffer))]
	} else if (!in.bulk || in.fragmentLeft > 0) && l.node.lentReadBuffers < sharedBuffers {
		l.node.lentReadBuffers++
		in.borrowed = l.node.readBuffers.Get()
		buffer = in.borrowed[:limit]
	}
	kept := copy(buffer, in.unread)
	n = l.readInto(buffer[kept:])
	if n > 0 {
		in.lastTailBytes = 0
	}
	if l.conn != nil {
		in.unread = buffer[:kept+n]
		l.parse()
	}
	return n, kept+n == len(buffer)
}

// readIntoSink reads into the sink's window. It reports false if the bytes must be read into a buffer instead.
func (l *Lane) readIntoSink(window []byte) (n int, ok bool) {
	n, ok, err := l.readWindow(window)
	if err != nil {
		l.lose(err)
		return 0, true
	}
	if n > 0 {
		l.in.sink.Wrote(n)
		l.delivered(n)
	}
	return n, ok
}

func (l *Lane) readInto(b []byte) int {
	n, err := l.conn.Read(b)
	if err != nil {
		l.lose(err)
		return 0
	}
	return n
}

// parse handles the unread bytes, until it meets a partial frame or a full sink.
func (l *Lane) parse() {
	in := &l.in
	for len(in.unread) > 0 {
		if in.fragmentLeft > 0 {
			payload := in.unread[:min(int64(len(in.unread)), in.fragmentLeft)]
			n := in.sink.Write(payload)
			in.unread = in.unread[n:]
			l.delivered(n)
			if n < len(payload) {
				l.setPaused(true)
				break
			}
			continue
		}
		if in.inTail {
			n := copy(in.tail, in.unread)
			in.unread = in.unread[n:]
			l.tailArrived(n)
			continue
		}
		if whole, err := l.parseFrame(); err != nil {
			l.peer.Break(err)
		} else if !whole {
			break
		}
	}
	if in.borrowed != nil && len(in.unread) <= len(in.own) {
		in.unread = in.own[:copy(in.own, in.unread)]
		l.returnBuffer()
	}
}

func (l *Lane) returnBuffer() {
	l.node.lentReadBuffers--
	l.node.readBuffers.Put(l.in.borrowed)
	l.in.borrowed = nil
}

func (l *Lane) setPaused(paused bool) {
	l.in.paused = paused
	l.counters.Paused.Store(paused)
}

// Resume continues to read a lane whose sink was full.
func (l *Lane) Resume() {
	if l.in.paused {
		l.setPaused(false)
		l.markActive()
		l.node.owner.WakePoller()
	}
}

func (l *Lane) dropUnread() {
	if l.in.borrowed != nil {
		l.returnBuffer()
	}
	l.in.unread = nil
}

func (l *Lane) endInput() {
	in := &l.in
	if in.sink != nil {
		_ = in.sink.End() // The connection is ending anyway.
	}
	l.dropUnread()
	in.sink, in.itemLeft, in.fragmentLeft = nil, 0, 0
	in.tail, in.inTail = nil, false
	l.setPaused(false)
}
