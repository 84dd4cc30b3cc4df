package link

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/wire"
)

// A bulk item does not wait in a lane. It waits in a bulkQueue, which cuts it into pieces, and gives each piece to a bulk
// lane as that gets room (share.go). A piece is an ordinary item of its lane. So an item can use several lanes at once,
// and a later, smaller one need not wait for its end.

const (
	// LargeBytes is the smallest payload that is worth a bulk lane, and the I/O outside the lock that comes with one.
	LargeBytes = 64 << 10
	// dialWait is how long bulk items wait for a lane to connect or reconnect, if they have no other. They then use the
	// main lane.
	dialWait = 200 * time.Millisecond
	// maxRoutes limits the lanes of one bulkQueue, so that those of both fit the numbers below snapshot.PeersLane.
	maxRoutes = int(snapshot.PeersLane-1) / 2
	// Items are in size classes of up to 64 KiB, 1 MiB, 16 MiB and 256 MiB, and above that.
	sizeClasses = 5
)

// A bulkQueue holds the bulk items for one peer that are not completely given to lanes.
//
// Items for GPUs have a queue and lanes of their own. The peer stops reading a lane while its GPUs are behind, and that
// then holds up only items which would have to wait for the same staging buffers.
type bulkQueue struct {
	peer *Peer
	// lanes are numbered from first. They are made once the main lane has connected, and opened is then set.
	lanes  []*Lane
	first  snapshot.LaneNumber
	opened bool

	// Each size class is in order, and those that have items get equal numbers of bytes. given counts those bytes, and
	// level is the count of the class that had the last turn.
	classes [sizeClasses]fifo.List[*bulkItem]
	given   [sizeClasses]int64
	level   int64
	// queuedBytes counts the bytes that are in no piece yet.
	queuedBytes int64
}

// A bulkItem is the state of an Item from Send until it finishes.
type bulkItem struct {
	item    *Item
	queue   *bulkQueue
	inQueue fifo.Link[*bulkItem]
	class   int
	kind    wire.Kind
	head    []byte
	// next is the first position that is in no piece yet. unwritten counts the bytes that no lane has written.
	next, unwritten int64
	pieces          fifo.List[*piece]
	// incomplete is set once a piece has finished without arriving.
	incomplete bool
}

// A piece is a range of a bulk item. It implements Source, UnlockedSource and Entry.
type piece struct {
	Item
	whole   *bulkItem
	inWhole fifo.Link[*piece]
	lane    *Lane
	offset  int64
	written int64
}

// bulkQueues yields the queues that have been made.
func (p *Peer) bulkQueues(yield func(*bulkQueue) bool) {
	for _, q := range [...]*bulkQueue{p.toHost, p.toGPU} {
		if q != nil && !yield(q) {
			return
		}
	}
}

func (p *Peer) sendBulk(kind wire.Kind, headBytes int, it *Item) {
	made, first := &p.toHost, 1
	if it.ToGPU {
		made, first = &p.toGPU, 1+maxRoutes
	}
	if *made == nil {
		*made = &bulkQueue{peer: p, first: snapshot.LaneNumber(first)}
	}
	q, b := *made, p.node.spareBulkItems.Get()
	*b = bulkItem{item: it, queue: q, kind: kind, head: it.prefix[wire.HeaderBytes+8:][:headBytes], unwritten: it.Size}
	for limit := int64(LargeBytes - 1); it.Size > limit && b.class < sizeClasses-1; limit = LargeBytes << (4 * b.class) {
		b.class++
	}
	it.bulk = b
	// To the ledger the item is ahead of all those in the main lane, and has bytes to write nevertheless.
	it.Entry.SetUnwritten(it.Size)
	it.traced = it.Entry.SetItem(p.rank, p.out.acknowledged-1)
	q.given[b.class] = max(q.given[b.class], q.level)
	q.classes[b.class].Push(&b.inQueue, b)
	q.queuedBytes += it.Size
	q.feed()
}

// open makes the queue's lanes, and starts to dial them.
func (q *bulkQueue) open() {
	p, n := q.peer, q.peer.node
	q.opened = true
	routes := n.config.BulkRoutes(p.rank, p.network)
	if q != p.toGPU {
		routes = slices.DeleteFunc(routes, func(route Route) bool { return route.OnlyForGPUs })
	}
	for _, route := range routes[:min(len(routes), maxRoutes, n.maxBulkLanes-n.ownLanes)] {
		n.ownLanes++
		l := p.addLane(q.first + snapshot.LaneNumber(len(q.lanes)))
		l.load.queue, l.path.home = q, route
		q.lanes = append(q.lanes, l)
		l.beginDialWait()
		l.dial(0)
	}
}

func (p *Peer) addLane(number snapshot.LaneNumber) *Lane {
	n, l := p.node, new(Lane)
	l.init(p, p.rank, number, n.Ranks()+n.ownLanes+n.peersLanes, p.link.addBulkLane(number))
	l.in.bulk = true
	p.lanes = append(p.lanes, l)
	return l
}

// beginDialWait makes the queue of an owned lane wait for that lane's next connection, for up to dialWait.
func (l *Lane) beginDialWait() {
	if l.path.awaited {
		return
	}
	l.path.awaited = true
	connections := l.path.connections
	l.node.after(dialWait, func() {
		// A later connection has ended this wait, unless the peer has yet to open it.
		if l.path.connections == connections || !l.path.proved {
			l.endDialWait()
		}
	})
}

// endDialWait makes the queue of an owned lane stop waiting for that lane, and use it if it can.
func (l *Lane) endDialWait() {
	l.path.awaited = false
	l.load.queue.feed()
}

// awaitsDial reports whether one of the queue's lanes has been without a connection for less than dialWait.
func (q *bulkQueue) awaitsDial() bool {
	return slices.ContainsFunc(q.lanes, func(l *Lane) bool { return l.path.awaited })
}

// feed gives out pieces for as long as a lane has room.
func (q *bulkQueue) feed() {
	if !q.opened && q.peer.state == connected {
		q.open()
	}
	for q.opened && q.peer.state != down {
		b := q.nextItem()
		if b == nil {
			return
		}
		l, size := q.chooseLane(b)
		if l == nil {
			return
		}
		q.level = q.given[b.class]
		q.given[b.class] += size
		q.queuedBytes -= size
		b.cut(l, size)
	}
}

// nextItem returns the first item of the size class whose turn it is, or nil.
func (q *bulkQueue) nextItem() (b *bulkItem) {
	for class := range q.classes {
		if items := &q.classes[class]; !items.Empty() && (b == nil || q.given[class] < q.given[b.class]) {
			b = items.First()
		}
	}
	return b
}

// cut gives the item's next bytes to a lane.
func (b *bulkItem) cut(l *Lane, size int64) {
	it, c := b.item, l.node.sparePieces.Get()
	c.whole, c.lane, c.offset, c.written = b, l, b.next, 0
	c.Source, c.Entry, c.Size = c, c, size
	c.Packer, c.Direct, c.MayFault, c.Narrow, c.Exact = it.Packer, it.Direct, it.MayFault, it.Narrow, it.Exact
	if size == it.Size {
		c.prepare(b.kind, b.head)
	} else {
		var head [pieceHeadBytes]byte
		c.prepare(it.PieceKind, append(wire.Body(head[:0]).Int64(b.next), b.head...))
	}
	_, c.packsUnlocked = it.Source.(UnlockedSource)
	b.pieces.Push(&c.inWhole, c)
	b.next += size
	if b.next == it.Size {
		b.queue.classes[b.class].Remove(&b.inQueue)
	}
	l.addLoad(size)
	l.queueItem(&c.Item)
}

func (q *bulkQueue) withdrawAll(err *fault.Error) {
	for b := q.nextItem(); b != nil; b = q.nextItem() {
		b.withdraw(err)
	}
}

func (b *bulkItem) withdraw(err *fault.Error) {
	if b.item.err != nil {
		return
	}
	for c := range b.pieces.All {
		c.lane.AwaitStep() // A step may be asking the source whether the item has been withdrawn.
	}
	b.item.err = err
	if q := b.queue; b.inQueue.Listed() {
		q.classes[b.class].Remove(&b.inQueue)
		q.queuedBytes -= b.item.Size - b.next
	}
	if b.pieces.Empty() {
		b.queue.peer.node.withdrawn.Push(b)
	}
	for c := range b.pieces.All {
		c.lane.withdraw(&c.Item, err)
	}
}

func (b *bulkItem) finish() {
	it := b.item
	it.bulk, it.Arrived = nil, b.next == it.Size && !b.incomplete
	it.Entry.SetUnwritten(0)
	b.queue.peer.node.spareBulkItems.Put(b)
	it.Source.Finished(it.err)
}

func (c *piece) Pack(dst []byte, offset int64) { c.whole.item.Source.Pack(dst, c.offset+offset) }
func (c *piece) Span(offset int64) []byte      { return c.whole.item.Source.Span(c.offset + offset) }
func (c *piece) SetItem(int, uint64) bool      { return c.whole.item.traced }
func (c *piece) SetUnwritten(int64)            {}
func (c *piece) TracePack()                    { c.whole.item.Entry.TracePack() }
func (c *piece) TraceWrite()                   { c.whole.item.Entry.TraceWrite() }

func (c *piece) PackUnlocked(dst []byte, offset int64) bool {
	return c.whole.item.Source.(UnlockedSource).PackUnlocked(dst, c.offset+offset)
}

// noteWritten records how much of the payload the lane has written. That goes back when the lane reconnects.
func (c *piece) noteWritten(bytes int64) {
	more := bytes - c.written
	c.written = bytes
	c.lane.load.unwritten -= more
	c.whole.unwritten -= more
	c.whole.item.Entry.SetUnwritten(c.whole.unwritten)
}

func (c *piece) Finished(err *fault.Error) {
	b, l := c.whole, c.lane
	it, q := b.item, b.queue
	if err != nil {
		b.withdraw(err)
	}
	b.pieces.Remove(&c.inWhole)
	it.Rejected, it.InDoubt, b.incomplete = it.Rejected || c.Rejected, it.InDoubt || c.InDoubt, b.incomplete || !c.Arrived
	l.removeLoad(c)
	l.node.sparePieces.Put(c)
	if b.pieces.Empty() && !b.inQueue.Listed() {
		b.finish()
	}
	q.feed()
}
