package link

import (
	"math"
	"time"
)

// Each lane takes a piece whenever it has nearly written those that it has, so lanes share the work in proportion to
// their speeds. But near the end of the work a slow lane would keep the others waiting. So pieces shrink as their item
// runs out, and a lane takes none that it would finish after the others have finished everything.

const (
	// aheadBytes is how much a lane may have that it has not written.
	aheadBytes = 1 << 20
	// A piece has from minPieceBytes to WholeBytes, or soleLanePieceBytes on the only bulk lane to host memory. Each
	// costs an acknowledgement. All are multiples of any element's size, so that no piece ends within an element.
	minPieceBytes      = 2 * LargeBytes
	soleLanePieceBytes = 4 << 20
	// WholeBytes is the largest item that is never divided on a link with one bulk lane.
	WholeBytes = 1 << 20

	// A lane's rate is the average of about the last rateWindow in which it was busy.
	rateWindow = 200 * time.Millisecond
	// A lane that has been passed over is measured again after remeasureAfter, or after remeasureFactor times as long as
	// its last piece took, so that trying a very slow lane costs little.
	remeasureAfter  = time.Second
	remeasureFactor = 50
)

// load is what a lane has of bulk items, and how fast it has been finishing them.
type load struct {
	// queue is the one that has made the lane, if this rank owns it.
	queue *bulkQueue
	// These count its unfinished pieces, their bytes, and those of the bytes that it has not written.
	pieces                    int
	unacknowledged, unwritten int64
	// since is when a piece last finished, or when the lane last became busy. lastPiece is how long that piece took.
	since, lastPiece time.Duration
	// The lane has recently finished bytes in time.
	bytes float64
	time  time.Duration
}

// rate returns the lane's bytes per second, or 0 if that is not known.
func (d *load) rate() float64 {
	if d.time == 0 {
		return 0
	}
	return d.bytes / d.time.Seconds()
}

// trustedBytes returns how much more the lane may be given on the strength of its rate. A shaper lets a first burst
// through at any speed, so a lane that has been measured only briefly may have no more than it has already finished.
func (d *load) trustedBytes() int64 {
	if d.time >= rateWindow/2 {
		return math.MaxInt64
	}
	return int64(d.bytes) - d.unacknowledged
}

// hasRoom reports whether the lane may take a piece of an item.
func (l *Lane) hasRoom(it *Item) bool {
	limit := int64(aheadBytes)
	if it.Packer != nil { // Its fills must stay ahead of the writes.
		limit = max(limit, PipelineDepth*l.node.config.Pool.fixed.BufferBytes)
	}
	return l.load.unwritten < limit && l.load.pieces < l.out.window
}

func (l *Lane) addLoad(bytes int64) {
	d := &l.load
	if d.pieces == 0 {
		d.since = l.node.clock()
	}
	d.pieces++
	d.unacknowledged += bytes
	d.unwritten += bytes
	l.counters.unacknowledged.Store(d.unacknowledged)
}

func (l *Lane) removeLoad(c *piece) {
	d, now := &l.load, l.node.clock()
	d.pieces--
	d.unacknowledged -= c.Size
	d.unwritten -= c.Size - c.written
	l.counters.unacknowledged.Store(d.unacknowledged)
	took := now - d.since
	d.since = now
	// The time of a small piece says nothing about the rate.
	if !c.Arrived || c.Size < LargeBytes {
		return
	}
	l.counters.acknowledged.Add(uint64(c.Size))
	l.counters.busy.Add(uint64(took))
	if d.time > rateWindow {
		d.bytes, d.time = d.bytes/2, d.time/2
	}
	d.bytes, d.time, d.lastPiece = d.bytes+float64(c.Size), d.time+took, took
}

// forgetRate is for a lane that has a new connection.
func (l *Lane) forgetRate() { l.load.bytes, l.load.time, l.load.since = 0, 0, l.node.clock() }

// usableLanes appends the lanes that may take pieces. A lane on a detour shares an interface with another, or has a slow
// one, so it is used only if there is no other.
func (q *bulkQueue) usableLanes(lanes []*Lane) []*Lane {
	for _, onDetour := range [...]bool{false, true} {
		for _, l := range q.lanes {
			if l.state == connected && l.path.proved && l.path.detour == onDetour {
				lanes = append(lanes, l)
			}
		}
		if len(lanes) > 0 {
			break
		}
	}
	return lanes
}

// chooseLane returns the lane for an item's next piece and the size of that, or nil if the item must wait.
func (q *bulkQueue) chooseLane(b *bulkItem) (l *Lane, size int64) {
	lanes := q.usableLanes(q.peer.node.laneScratch[:0])
	switch {
	case len(lanes) > 1 && b.item.Size >= LargeBytes:
		return q.chooseByRate(b, lanes)
	case len(lanes) > 0 && !b.item.ToGPU && len(q.lanes) == 1:
		l, size = lanes[0], soleLanePieceBytes
	case len(lanes) > 0:
		l, size = lanes[0], WholeBytes
	case q.awaitsDial():
		return nil, 0
	default:
		l, size = &q.peer.Lane, WholeBytes
	}
	if !l.hasRoom(b.item) {
		return nil, 0
	}
	return l, b.pieceSize(size)
}

// pieceSize returns the size of the next piece, given the size that is wanted.
func (b *bulkItem) pieceSize(wanted int64) int64 {
	if left := b.item.Size - b.next; b.item.PieceKind == 0 || left < wanted+LargeBytes {
		return left
	}
	return wanted
}

func (q *bulkQueue) chooseByRate(b *bulkItem, lanes []*Lane) (chosen *Lane, chosenSize int64) {
	var latest time.Duration
	for _, l := range lanes {
		latest = max(latest, l.load.since)
	}
	totalRate, totalBytes := 0.0, q.queuedBytes
	for _, l := range lanes {
		d := &l.load
		if d.pieces == 0 && (d.rate() == 0 || latest-d.since > max(remeasureAfter, remeasureFactor*d.lastPiece)) {
			d.bytes, d.time = 0, 0
			return l, b.pieceSize(minPieceBytes)
		}
		totalRate, totalBytes = totalRate+d.rate(), totalBytes+d.unacknowledged
	}
	// These are in seconds from now. earliest is when any lane could finish the piece, whether or not it has room.
	chosenEnd, earliest := math.Inf(1), math.Inf(1)
	for _, l := range lanes {
		d := &l.load
		if d.rate() == 0 {
			continue
		}
		share := int64(float64(q.queuedBytes)*d.rate()/totalRate) / 2
		share = min(share, d.trustedBytes())
		size := b.pieceSize(min(max(share-share%LargeBytes, minPieceBytes), WholeBytes))
		end := float64(d.unacknowledged+size) / d.rate()
		earliest = min(earliest, end)
		if l.hasRoom(b.item) && (d.pieces == 0 || d.trustedBytes() >= minPieceBytes) && end < chosenEnd {
			chosen, chosenSize, chosenEnd = l, size, end
		}
	}
	if chosen == nil || chosenEnd > max(earliest, float64(totalBytes)/totalRate) {
		return nil, 0
	}
	return chosen, chosenSize
}
