package rdma

import (
	"fmt"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/net/link"
)

const (
	// maxPutBytes is small enough that the watchdog sees a large copy make progress.
	maxPutBytes = 1 << 20
	// putWindowBytes bounds how long other frames, and a cancellation, wait behind puts.
	putWindowBytes = 2 << 20
	// Writes are in size classes of up to 1 MiB, 16 MiB and 256 MiB, and above that.
	sizeClasses = 4
)

// A writeQueue holds the writes to one peer.
type writeQueue struct {
	// acknowledged holds the unfinished writes whose Reserve the peer has acknowledged, by the number of that item.
	acknowledged map[uint64]*write
	// classes holds the granted writes that have puts to issue. Each class is in order, and the classes take turns, so
	// that a write does not wait for the end of a much larger one. turn is the class that had the last.
	classes [sizeClasses]fifo.List[*write]
	turn    int
	// busyBytes counts the bytes of the unfinished puts.
	busyBytes int64
}

// A put is one RDMA write of contiguous bytes.
type put struct {
	write *write
	bytes int64
	over  link.Connection
	done  func(error)
}

func (q *writeQueue) classOf(w *write) *fifo.List[*write] {
	class := 0
	for class < sizeClasses-1 && w.Copy.Bytes > maxPutBytes<<(4*class) {
		class++
	}
	return &q.classes[class]
}

// proceed issues puts until the window is full, or the first write of every class has to wait for its registration.
func (q *writeQueue) proceed() {
	for passed := 0; passed < sizeClasses && q.busyBytes < putWindowBytes; {
		q.turn = (q.turn + 1) % sizeClasses
		passed++
		if writes := &q.classes[q.turn]; !writes.Empty() && writes.First().source.settled() {
			writes.First().takeTurn()
			passed = 0
		}
	}
}

// takeTurn issues the next put of a write whose registration has settled, or takes the write out of its queue.
func (w *write) takeTurn() {
	switch err := w.source.err; {
	case err != nil && err.Code == fault.Handle:
		// Memory that is being detached or freed cannot be pinned for a registration. But the copy has its own pin, so it
		// can take another path.
		w.fail(w.copier.env.Refusal(err))
	case err != nil:
		w.fail(err)
	case w.Peer.LostRDMA():
		w.interrupt(w.Peer.CanPut(false))
	default:
		w.putNext()
	}
}

// interrupt makes a write that has lost its connection start again on another path. That says nothing about its memory,
// or about the next connection.
func (w *write) interrupt(reason error) {
	w.interrupted = true
	w.fail(w.copier.env.Refusal(fmt.Errorf("its RDMA writes were interrupted: %w", reason)))
}

func (w *write) putNext() {
	src, srcRun := w.Copy.Src.Layout.RunAt(w.next)
	dst, dstRun := w.Copy.Dst.Layout.RunAt(w.next)
	p := w.copier.sparePuts.Get()
	if p.done == nil {
		p.done = p.finished
	}
	p.write, p.over = w, w.Peer.Connection()
	p.bytes = min(srcRun, dstRun, maxPutBytes)
	w.next += p.bytes
	w.puts++
	w.queue.busyBytes += p.bytes
	if w.next == w.Copy.Bytes {
		w.queue.classOf(w).Remove(&w.inQueue)
	}
	w.Peer.Put(w.key, dst-w.keyOffset, w.source.registered, w.source.memory.Part(src-w.source.start, p.bytes), p.done)
}

// finished runs in a poll.
func (p *put) finished(err error) {
	w, bytes, over := p.write, p.bytes, p.over
	k, q := w.copier, w.queue
	q.busyBytes -= bytes
	k.sparePuts.Put(p)
	if err != nil {
		// The put's bytes may yet arrive, so the last Written must not go over the same connection.
		w.Peer.PutFailed(over, err)
		w.interrupt(err)
		bytes = 0
	}
	w.puts--
	w.Copy.Entry.Unwritten.Add(-bytes)
	w.report(over, bytes)
	w.finishIfEnded()
	q.proceed()
	k.env.Confirm()
}

// Writing reports whether any put to a rank is unfinished.
func (k *Copier) Writing(rank int) bool { return k.queues[rank] != nil && k.queues[rank].busyBytes > 0 }
