package engine

import (
	"fmt"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A copy of long runs goes by remote writes, where the network has them:
//
//  1. The source sends a Reserve in place of the bytes, and registers them (expose.go).
//  2. The destination checks and registers its end, holds the item, and answers with a
//     Grant of the key (grant.go). If either cannot, the source streams after all.
//  3. The source puts the bytes, and tells of each put that is visible by a Written.
//  4. After the last Written, with which it may also give up early, it never uses the
//     grant again. The destination then acknowledges the item.
const (
	// A write costs two more round trips than a stream, and each put a flush.
	minWriteBytes = 256 << 10
	minPutBytes   = 64 << 10
	// maxPutBytes spaces the marks of progress, and putWindowBytes bounds how long other
	// frames, and a cancellation, wait behind puts.
	maxPutBytes    = 1 << 20
	putWindowBytes = 2 << 20
)

// A writer takes the granted writes to one peer in turn.
type writer struct {
	peer      *link.Peer
	queue     fifo.Queue[*write]
	busyBytes int64
}

// A write is how the link sees a copy that goes by remote writes.
type write struct {
	copy   *copyOp
	writer *writer
	from   exposureUse
	// key is that of the destination's allocation from keyOffset on. It is set, with the
	// item's number, by the Grant.
	key       []byte
	keyOffset int64
	item      uint64
	// next is the first position that has not been put, and puts counts the unfinished.
	next int64
	puts int
	// queued is set while the writer has it, and ended once the link is done with it.
	granted, queued, ended bool
	err                    *fault.Error
}

type put struct {
	write *write
	bytes int64
	done  func(error)
}

func (c *copyOp) involvesGPU() bool { return !c.src.onHost() || !c.dst.onHost() }

// write starts remote writes from a source that is pinned, if it can.
func (c *copyOp) write() bool {
	s := &c.engine.writing
	if c.bytes < minWriteBytes || s.Registrar == nil || c.kernel != 0 || min(c.src.layout.Run, c.dst.layout.Run) < minPutBytes ||
		c.involvesGPU() && !s.BindCUDA || !s.Reaches(c.dst.rank()) || c.writeIsRefused() {
		return false
	}
	if c.from.MayFault() {
		c.touchThenReserve()
	} else {
		c.reserve()
	}
	return true
}

func (c *copyOp) reserve() {
	e, s := c.engine, &c.engine.writing
	peer := e.node.Peer(c.dst.rank())
	if s.writers[peer.Rank()] == nil {
		s.writers[peer.Rank()] = &writer{peer: peer}
	}
	w := s.spare.Get()
	*w = write{copy: c, writer: s.writers[peer.Rank()], key: w.key[:0]}
	e.expose(&w.from, &c.src, c.from.Bytes, w)
	if c.involvesGPU() {
		e.ledger.Link(peer.Rank()).GPUPuts.Add(1)
	}
	c.Entry.Unwritten.Store(c.bytes)
	c.item = link.Item{Source: w, Entry: c.Entry}
	peer.Send(wire.Reserve, c.head(), &c.item)
}

func (e *Engine) onGrant(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	number, keyOffset := r.Uint64(), r.Int64()
	key, it := r.Bytes(r.Len()), from.Sent(number)
	if r.End() != nil || it == nil {
		return wire.ErrMalformed
	}
	w, ok := it.Source.(*write)
	if !ok || w.granted {
		return wire.ErrMalformed
	}
	if err := from.CanPut(w.copy.involvesGPU()); err != nil {
		from.Withdraw(it, e.neverShared(err))
	}
	w.key, w.keyOffset, w.item, w.granted, w.queued = append(w.key, key...), keyOffset, number, true, true
	w.writer.queue.Push(w)
	w.writer.proceed()
	return nil
}

// exposed implements exposer.
func (w *write) exposed() { w.writer.proceed() }

func (r *writer) proceed() {
	for r.queue.Len() > 0 {
		w := r.queue.At(0)
		c := w.copy
		if w.from.err != nil && !w.ended {
			r.peer.Withdraw(&c.item, w.sourceRefusal())
		}
		switch {
		case w.next == c.bytes || w.ended || c.item.Withdrawn():
			r.queue.Pop().queued = false
			w.report(0)
		case w.from.registration == nil || r.busyBytes >= putWindowBytes:
			return
		default:
			w.putNext()
		}
	}
}

// sourceRefusal returns why the source has no registration. One that is being detached or
// freed cannot be pinned again, but the copy still has it, and may stream it.
func (w *write) sourceRefusal() *fault.Error {
	if w.from.err.Code == fault.Handle {
		return w.copy.engine.unshared(w.from.err)
	}
	return w.from.err
}

func (w *write) putNext() {
	c := w.copy
	src, srcRun := c.src.layout.RunAt(w.next)
	dst, dstRun := c.dst.layout.RunAt(w.next)
	p := c.engine.writing.puts.Get()
	if p.write, p.bytes = w, min(srcRun, dstRun, maxPutBytes); p.done == nil {
		p.done = p.finished
	}
	w.next += p.bytes
	w.puts++
	w.writer.busyBytes += p.bytes
	w.writer.peer.Put(w.key, dst-w.keyOffset, w.from.registration, w.from.memory.Part(src-w.from.start, p.bytes), p.done)
}

// finished runs in a poll.
func (p *put) finished(err error) {
	w, r, bytes := p.write, p.write.writer, p.bytes
	p.write = nil
	w.copy.engine.writing.puts.Put(p)
	w.puts--
	// Its bytes may yet arrive, so the destination must never hear that we are done.
	if r.busyBytes -= bytes; err != nil {
		r.peer.Break(fmt.Errorf("a remote write failed: %w", err))
		w.next = w.copy.bytes
	} else {
		w.copy.Entry.Unwritten.Add(-bytes)
	}
	e := w.copy.engine
	w.report(bytes)
	r.proceed()
	e.confirm()
}

// report tells the destination of bytes that are visible, and whether they are the last.
func (w *write) report(bytes int64) {
	last := !w.queued && w.puts == 0
	switch {
	case w.ended && last:
		w.finish()
	case !w.ended && (last || bytes > 0):
		w.writer.peer.Post(wire.Written, w.copy.engine.node.Body().Uint64(w.item).Int64(bytes).Bool(last))
	}
}

// Pack and Span are never called: the item has no payload.
func (*write) Pack([]byte, int64) {}
func (*write) Span(int64) []byte  { return nil }

// Finished comes with puts unfinished only if the peer has been dropped, which ends them soon.
func (w *write) Finished(err *fault.Error) {
	if w.ended, w.err = true, err; w.queued {
		w.writer.proceed()
	} else {
		w.report(0)
	}
}

func (w *write) finish() {
	c, err, ownErr := w.copy, w.err, w.from.err
	e := c.engine
	e.unexpose(&w.from)
	c.Entry.Unwritten.Store(0)
	if c.path = region.PathPut; c.involvesGPU() {
		c.path = region.PathGPUDirect
		e.ledger.Link(c.dst.rank()).GPUPuts.Add(-1)
	}
	c.item.Source, w.copy = nil, nil
	e.writing.spare.Put(w)
	if err == nil {
		dst := rangeOf(&c.dst)
		e.writing.refusals.succeeded(dst, dst.allocation())
	}
	c.finishOrStream(err, func(*copyOp, error) { c.refuseWrites(err, ownErr) })
}
