package rdma

import (
	"fmt"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

const (
	// maxPutBytes is small enough that the watchdog sees a large copy make progress.
	maxPutBytes = 1 << 20
	// putWindowBytes bounds how long other frames, and a cancellation, wait behind puts.
	putWindowBytes = 2 << 20
)

// A writeQueue holds the granted writes to one peer, which issue their puts in order.
type writeQueue struct {
	writes fifo.Queue[*write]
	// busyBytes counts the bytes of the unfinished puts.
	busyBytes int64
}

// A write is the source's side of a copy. It implements link.Source.
type write struct {
	datapath.Outgoing
	copier   *Copier
	inCopier fifo.Link[*write]
	queue    *writeQueue
	source   use
	// These come from the Grant. key is the remote key of the destination's allocation, starting at keyOffset.
	number    uint64
	key       []byte
	keyOffset int64
	// next is the first position that is in no put yet, and puts counts the unfinished ones.
	next int64
	puts int
	// queued is set while it is in its queue. ended and err are set once the link is done with its item.
	granted, queued, ended bool
	err                    *fault.Error
}

// A put is one RDMA write of contiguous bytes.
type put struct {
	write *write
	bytes int64
	done  func(error)
}

// Start asks a copy's destination for a grant. It calls Replan if its memory has recently been refused.
func (k *Copier) Start(c *datapath.Copy) {
	if k.impossible[c.Memories()] {
		c.Owner.Replan()
		return
	}
	switch refusal := k.recentRefusal(c); {
	case refusal != nil:
		k.logFallback(c, refusal)
		c.Owner.Replan()
	case c.From.MayFault():
		k.host.TouchCopy(c, 0, c.Bytes, func(err *fault.Error) {
			if err != nil {
				c.Owner.Finish(err)
			} else {
				k.reserve(c)
			}
		})
	default:
		k.reserve(c)
	}
}

func (k *Copier) reserve(c *datapath.Copy) {
	rank := c.Dst.Rank()
	if k.queues[rank] == nil {
		k.queues[rank] = new(writeQueue)
	}
	w := k.spareWrites.Get()
	*w = write{copier: k, queue: k.queues[rank], key: w.key[:0]}
	k.writes.Push(&w.inCopier, w)
	w.source = use{user: w, end: c.Src, allocationBytes: c.From.Bytes}
	k.acquire(&w.source)
	if c.InvolvesGPU() {
		k.env.Ledger.Link(rank).GPUPuts.Add(1)
	}
	c.Entry.Unwritten.Store(c.Bytes)
	w.Item.Source = w
	w.Send(k.env, c, wire.Reserve)
}

func (k *Copier) onGrant(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	number, keyOffset, key := r.Uint64(), r.Int64(), r.Bytes(r.Len())
	item := from.Sent(number)
	if r.End() != nil || item == nil {
		return wire.ErrMalformed
	}
	w, ok := item.Source.(*write)
	if !ok || w.granted {
		return wire.ErrMalformed
	}
	if err := from.CanPut(w.Copy.InvolvesGPU()); err != nil {
		w.Stop(k.env.LastingRefusal(err))
	}
	w.number, w.keyOffset, w.key = number, keyOffset, append(w.key, key...)
	w.granted, w.queued = true, true
	w.queue.writes.Push(w)
	w.queue.proceed()
	return nil
}

func (w *write) onSettled() { w.queue.proceed() }

// proceed issues puts until the window is full, or the first write has to wait for its registration.
func (q *writeQueue) proceed() {
	for q.writes.Len() > 0 {
		w := q.writes.At(0)
		if err := w.source.err; err != nil && !w.ended {
			// Memory that is being detached or freed cannot be pinned for a registration. But the copy has its own pin,
			// so it can take another path.
			if err.Code == fault.Handle {
				err = w.copier.env.Refusal(err)
			}
			w.Stop(err)
		}
		switch {
		case w.next == w.Copy.Bytes || w.ended || w.Item.Withdrawn():
			q.writes.Pop()
			w.queued = false
			w.report(0)
		case w.source.registered == nil || q.busyBytes >= putWindowBytes:
			return
		default:
			w.putNext()
		}
	}
}

func (w *write) putNext() {
	src, srcRun := w.Copy.Src.Layout.RunAt(w.next)
	dst, dstRun := w.Copy.Dst.Layout.RunAt(w.next)
	p := w.copier.sparePuts.Get()
	if p.done == nil {
		p.done = p.finished
	}
	p.write = w
	p.bytes = min(srcRun, dstRun, maxPutBytes)
	w.next += p.bytes
	w.puts++
	w.queue.busyBytes += p.bytes
	w.Peer.Put(w.key, dst-w.keyOffset, w.source.registered, w.source.memory.Part(src-w.source.start, p.bytes), p.done)
}

// finished runs in a poll.
func (p *put) finished(err error) {
	w, bytes := p.write, p.bytes
	k, q := w.copier, w.queue
	k.sparePuts.Put(p)
	w.puts--
	q.busyBytes -= bytes
	if err != nil {
		// The put's bytes may yet arrive, so break the link before the destination can get a last Written.
		w.Peer.Break(fmt.Errorf("an RDMA write failed: %w", err))
		w.next = w.Copy.Bytes
	} else {
		w.Copy.Entry.Unwritten.Add(-bytes)
	}
	w.report(bytes)
	q.proceed()
	k.env.Confirm()
}

// report sends a Written for bytes that have become visible. If the item has ended, it finishes the write instead,
// after its last put.
func (w *write) report(bytes int64) {
	last := !w.queued && w.puts == 0
	switch {
	case w.ended && last:
		w.finish()
	case !w.ended && (last || bytes > 0):
		b := w.copier.env.Node.Body().Uint64(w.number).Int64(bytes).Bool(last)
		if last && w.Copy.Signal.IsSet() {
			// The destination counts the signal only if the write has not been cut short.
			b = b.Bool(!w.Item.Withdrawn() && w.Copy.From.Intact())
		}
		w.Peer.Post(wire.Written, b)
	}
}

// Pack and Span are never called, because the item has no payload.
func (*write) Pack([]byte, int64) {}
func (*write) Span(int64) []byte  { return nil }

// Finished implements link.Source. Puts can still be running only if the peer has been dropped, and then they end soon.
func (w *write) Finished(err *fault.Error) {
	w.ended = true
	w.err = err
	if w.queued {
		w.queue.proceed()
	} else {
		w.report(0)
	}
}

func (w *write) finish() {
	k, c, sourceErr := w.copier, w.Copy, w.source.err
	k.writes.Remove(&w.inCopier)
	k.release(&w.source)
	c.Entry.Unwritten.Store(0)
	if c.InvolvesGPU() {
		k.env.Ledger.Link(c.Dst.Rank()).GPUPuts.Add(-1)
	}
	if w.err == nil {
		dst := rangeOf(&c.Dst)
		k.refusals.succeeded(dst, dst.allocation())
	}
	w.FinishOrReplan(w.err, func(reason *fault.Error) { k.recordRefusal(c, reason, sourceErr) })
	k.spareWrites.Put(w)
}

// Writing reports whether any put to a rank is unfinished.
func (k *Copier) Writing(rank int) bool { return k.queues[rank] != nil && k.queues[rank].busyBytes > 0 }
