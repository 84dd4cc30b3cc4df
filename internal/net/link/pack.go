package link

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/netbuf"
)

const (
	// PipelineDepth limits the output buffers that one flow has in asynchronous fills, which an AsyncPacker does.
	PipelineDepth = 4
	// maxParts and gatherBytes limit one vectored write, and so the time for which it holds up the other lanes.
	maxParts    = 1000
	gatherBytes = wire.FragmentBytes
	// packetBytes is just under the largest packet that the kernel makes on any network. A write that is slightly
	// longer than a multiple of it costs a whole extra packet.
	packetBytes = 64<<10 - 512
	// NarrowRunBytes is the size of a cache line. For a shorter run of contiguous bytes, the cache miss costs more than
	// the transfer. Such runs are packed and unpacked in short steps, so that sender and receiver work in parallel.
	NarrowRunBytes  = 64
	narrowPackBytes = 2 * packetBytes
	narrowReadBytes = 32 << 10
)

// A packedBuffer is an output buffer that holds consecutive bytes of a flow.
type packedBuffer struct {
	lane   *Lane
	buffer *netbuf.Buffer
	unsent []byte
	// The buffer holds bytes of the items numbered first to last.
	first, last uint64
	filling     bool
	// traced is set if any of those items is traced, until the first attempt to write the buffer.
	traced bool
	// done is the method value of filled, kept so that a fill allocates nothing.
	done func(*fault.Error)
}

// poolClient implements [netbuf.Client].
type poolClient struct{ *Lane }

func (c poolClient) Yield() { c.rewind() }
func (c poolClient) Wake()  { c.markUrgent() }

// rewind gives back the flow's buffers. Their bytes will be packed again.
func (l *Lane) rewind() {
	for l.out.buffers.Len() > 0 {
		l.releaseBuffer()
	}
	l.out.packed = l.out.sent
}

func (l *Lane) releaseBuffer() {
	c := l.out.buffers.Pop()
	l.node.config.Pool.Release(l.out.flow, c.buffer)
	l.node.spareBuffers.Put(c)
}

// gather appends the flow's next bytes to parts, if any are ready. It reports whether the flow waits for a buffer.
func (l *Lane) gather(parts [][]byte, scratch *writeScratch) (_ [][]byte, starved bool) {
	o, pool := &l.out, l.node.config.Pool
	o.mayFault = false
	if o.hasFailedItems {
		return parts, false
	}
	if o.buffers.Len() == 0 {
		it := o.item(o.sent.item)
		if it == nil {
			return parts, false
		}
		if admitted := pool.Admit(o.flow); !admitted {
			return parts, true
		}
		if l.isDirect(it) {
			return l.gatherDirect(parts, scratch), false
		}
		buffer := pool.Acquire(o.flow, it.Packer != nil)
		if buffer == nil {
			return parts, true
		}
		l.pack(buffer, it.Packer, scratch)
		if o.hasFailedItems {
			// A source has faulted.
			return parts, false
		}
	}
	for o.buffers.Len() < PipelineDepth {
		it := o.item(o.packed.item)
		// Write a packed buffer before starting a fill, because the pool cannot reclaim from a flow that is filling.
		if it == nil || it.Packer == nil || !o.buffers.At(0).buffer.Async() {
			break
		}
		buffer := pool.Extend(o.flow)
		if buffer == nil {
			break
		}
		l.pack(buffer, it.Packer, scratch)
	}
	// Write at most half of the pipeline at once, so that the packer keeps the other half to work on.
	for i := 0; i < min(o.buffers.Len(), PipelineDepth/2) && !o.buffers.At(i).filling; i++ {
		c := o.buffers.At(i)
		if c.traced {
			c.traceWrite()
		}
		parts = append(parts, c.unsent)
	}
	return parts, false
}

// gatherDirect appends the framing and the source memory of the Direct items that come next.
func (l *Lane) gatherDirect(parts [][]byte, scratch *writeScratch) [][]byte {
	at := l.out.sent
	it := l.out.item(at.item)
	for i, total := 0, 0; i < maxParts && total < gatherBytes; i++ {
		if it.traced {
			it.Entry.TraceWrite()
		}
		part, offset, length := it.at(at.position, &scratch.headers[i])
		if part == nil {
			part = it.Source.Span(offset)
			part = part[:min(int64(len(part)), length)]
			l.out.mayFault = l.out.mayFault || it.MayFault
		}
		parts = append(parts, part)
		total += len(part)
		at.position += int64(len(part))
		if at.position == it.encodedBytes {
			at = cursor{item: at.item + 1}
			it = l.out.item(at.item)
			if it == nil || !l.isDirect(it) || !l.node.config.Batch {
				break
			}
		}
	}
	return parts
}

// packBytes returns how many bytes to pack into a buffer whose first item is it.
func (it *Item) packBytes(bufferBytes int) int {
	switch {
	case it.Packer != nil || bufferBytes < packetBytes:
		return bufferBytes
	case it.Narrow:
		bufferBytes = min(bufferBytes, narrowPackBytes)
	}
	return bufferBytes - bufferBytes%packetBytes
}

// pack fills a buffer from the packed cursor on. It adds items for as long as they have the same packer, or none.
func (l *Lane) pack(buffer *netbuf.Buffer, packer AsyncPacker, scratch *writeScratch) {
	o := &l.out
	c := l.node.spareBuffers.Get()
	c.lane, c.buffer, c.first = l, buffer, o.packed.item
	c.traced, c.filling = false, false
	it := o.item(c.first)
	whole := buffer.Bytes[:it.packBytes(len(buffer.Bytes))]
	room := whole
	for len(room) > 0 {
		c.last = o.packed.item
		if it.traced {
			it.Entry.TracePack()
			c.traced = true
		}
		framing, offset, length := it.at(o.packed.position, &scratch.headers[0])
		n := copy(room, framing)
		if framing == nil {
			n = int(min(length, int64(len(room))))
			switch {
			case it.padded:
				clear(room[:n])
			case scratch.defersPacks && it.packsUnlocked && packer == nil && it.err == nil:
				scratch.packs = append(scratch.packs, deferredPack{item: it, dst: room[:n], offset: offset})
			default:
				it.Source.Pack(room[:n], offset)
				c.filling = packer != nil
			}
		}
		room = room[n:]
		o.packed.position += int64(n)
		if o.packed.position == it.encodedBytes {
			o.packed = cursor{item: o.packed.item + 1}
			l.prefetch(int(o.packed.item - o.acknowledged))
			it = o.item(o.packed.item)
			if it == nil || l.isDirect(it) || it.Packer != packer || !l.node.config.Batch {
				break
			}
		}
	}
	c.unsent = whole[:len(whole)-len(room)]
	o.buffers.Push(c)
	if c.filling {
		if c.done == nil {
			c.done = c.filled
		}
		o.filling++
		packer.Submit(c.done)
	}
}

func (c *packedBuffer) filled(err *fault.Error) {
	l := c.lane
	c.filling = false
	l.out.filling--
	if err != nil {
		for number := c.first; number <= c.last; number++ {
			it := l.out.item(number)
			it.Exact = false
			l.withdraw(it, err)
		}
		// The buffer must not be written, even if all its items had been withdrawn already.
		l.out.hasFailedItems = true
	}
	l.markUrgent()
}

// consume accounts for n written bytes of the flow, and releases the buffers that are finished.
func (l *Lane) consume(n int) {
	o := &l.out
	l.advanceSent(int64(n))
	if o.buffers.Len() == 0 {
		o.packed = o.sent
		return
	}
	for n > 0 {
		head := o.buffers.At(0)
		step := min(n, len(head.unsent))
		n -= step
		head.unsent = head.unsent[step:]
		if len(head.unsent) == 0 {
			l.releaseBuffer()
		}
	}
}
