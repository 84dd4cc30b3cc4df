package link

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/netbuf"
)

const (
	// PipelineDepth limits the output buffers that one flow has in asynchronous fills, which an AsyncPacker does.
	PipelineDepth = 4
	// maxParts and gatherBytes limit one vectored write, and so the time for which it holds the lock.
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
	peer   *Peer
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
type poolClient struct{ *Peer }

func (c poolClient) Yield() { c.rewind() }
func (c poolClient) Wake()  { c.markUrgent() }

// rewind gives back the flow's buffers. Their bytes will be packed again.
func (p *Peer) rewind() {
	for p.out.buffers.Len() > 0 {
		p.releaseBuffer()
	}
	p.out.packed = p.out.sent
}

func (p *Peer) releaseBuffer() {
	c := p.out.buffers.Pop()
	p.node.config.Pool.Release(p.out.flow, c.buffer)
	p.node.spareBuffers.Put(c)
}

// gather appends the flow's next bytes to parts, if any are ready. It reports whether the flow waits for a buffer.
func (p *Peer) gather(parts [][]byte) (_ [][]byte, starved bool) {
	o, pool := &p.out, p.node.config.Pool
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
		if p.isDirect(it) {
			return p.gatherDirect(parts), false
		}
		buffer := pool.Acquire(o.flow, it.Packer != nil)
		if buffer == nil {
			return parts, true
		}
		p.pack(buffer, it.Packer)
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
		p.pack(buffer, it.Packer)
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
func (p *Peer) gatherDirect(parts [][]byte) [][]byte {
	at := p.out.sent
	it := p.out.item(at.item)
	for i, total := 0, 0; i < maxParts && total < gatherBytes; i++ {
		if it.traced {
			it.Entry.TraceWrite()
		}
		part, offset, length := it.at(at.position, &p.node.headers[i])
		if part == nil {
			part = it.Source.Span(offset)
			part = part[:min(int64(len(part)), length)]
			p.out.mayFault = p.out.mayFault || it.MayFault
		}
		parts = append(parts, part)
		total += len(part)
		at.position += int64(len(part))
		if at.position == it.encodedBytes {
			at = cursor{item: at.item + 1}
			it = p.out.item(at.item)
			if it == nil || !p.isDirect(it) || !p.node.config.Batch {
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
func (p *Peer) pack(buffer *netbuf.Buffer, packer AsyncPacker) {
	o := &p.out
	c := p.node.spareBuffers.Get()
	c.peer, c.buffer, c.first = p, buffer, o.packed.item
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
		framing, offset, length := it.at(o.packed.position, &p.node.headers[0])
		n := copy(room, framing)
		if framing == nil {
			n = int(min(length, int64(len(room))))
			if it.padded {
				clear(room[:n])
			} else {
				it.Source.Pack(room[:n], offset)
				c.filling = packer != nil
			}
		}
		room = room[n:]
		o.packed.position += int64(n)
		if o.packed.position == it.encodedBytes {
			o.packed = cursor{item: o.packed.item + 1}
			p.prefetch(int(o.packed.item - o.acknowledged))
			it = o.item(o.packed.item)
			if it == nil || p.isDirect(it) || it.Packer != packer || !p.node.config.Batch {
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
	p := c.peer
	c.filling = false
	p.out.filling--
	if err != nil {
		for number := c.first; number <= c.last; number++ {
			it := p.out.item(number)
			it.Exact = false
			p.Withdraw(it, err)
		}
		// The buffer must not be written, even if all its items had been withdrawn already.
		p.out.hasFailedItems = true
	}
	p.markUrgent()
}

// consume accounts for n written bytes of the flow, and releases the buffers that are finished.
func (p *Peer) consume(n int) {
	o := &p.out
	p.advanceSent(int64(n))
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
			p.releaseBuffer()
		}
	}
}
