package link

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/netbuf"
)

const (
	// PipelineDepth is the most buffers that one flow has with a GPU at a time.
	PipelineDepth = 4
	// maxParts and gatherBytes bound one gather write, and so the time for which
	// it holds the lock.
	maxParts    = 1000
	gatherBytes = wire.FragmentBytes
	// packetBytes is just under the largest packet that the kernel makes, whatever the
	// network. A write that is a little longer than some of those pays for another.
	packetBytes = 64<<10 - 512
	// NarrowRunBytes is a cache line. A shorter run costs more in its miss than on the
	// wire, so those are packed and unpacked in short steps, for the two ends to overlap.
	NarrowRunBytes  = 64
	narrowPackBytes = 2 * packetBytes
	narrowReadBytes = 32 << 10
)

// A packedBuffer is an output buffer that holds a stretch of a flow.
type packedBuffer struct {
	peer   *Peer
	buffer *netbuf.Buffer
	unsent []byte
	// The parcel holds bytes of the items numbered first to last.
	first, last uint64
	filling     bool
	// traced is set if any of them has a trail, until the first attempt to write it.
	traced bool
	// done is the method value of filled, made once.
	done func(*fault.Error)
}

// poolClient is how the pool sees a Peer.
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

// gather appends the flow's next bytes to parts, if any can leave now. It also
// reports whether the flow waits for a buffer.
func (p *Peer) gather(parts [][]byte) (_ [][]byte, starved bool) {
	o, pool := &p.out, p.node.config.Pool
	o.mayFault = false
	if o.hasFailedItems {
		return parts, false
	}
	if o.buffers.Len() == 0 {
		it := o.item(o.sent.item)
		switch {
		case it == nil:
			return parts, false
		case !pool.Admit(o.flow):
			return parts, true
		case p.isDirect(it):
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
		// A buffer of host data leaves before the flow turns to a GPU: behind
		// one that is being filled, it could not be taken back.
		if it == nil || it.Packer == nil || !o.buffers.At(0).buffer.Async() {
			break
		}
		buffer := pool.Extend(o.flow)
		if buffer == nil {
			break
		}
		p.pack(buffer, it.Packer)
	}
	// The other half of the pipeline stays with the GPU.
	for i := 0; i < min(o.buffers.Len(), PipelineDepth/2) && !o.buffers.At(i).filling; i++ {
		c := o.buffers.At(i)
		if c.traced {
			c.traceWrite()
		}
		parts = append(parts, c.unsent)
	}
	return parts, false
}

// gatherDirect points at the sources of the Direct items that come next.
func (p *Peer) gatherDirect(parts [][]byte) [][]byte {
	at := p.out.sent
	it := p.out.item(at.item)
	for i, total := 0, 0; i < maxParts && total < gatherBytes; i++ {
		if it.traced {
			it.Entry.TraceWrite()
		}
		part, offset, length := it.at(at.position, &p.node.headers[i])
		if part == nil {
			part, p.out.mayFault = it.Source.Span(offset), p.out.mayFault || it.MayFault
			part = part[:min(int64(len(part)), length)]
		}
		parts, total = append(parts, part), total+len(part)
		if at.position += int64(len(part)); at.position == it.encodedBytes {
			at = cursor{item: at.item + 1}
			if it = p.out.item(at.item); it == nil || !p.isDirect(it) || !p.node.config.Batch {
				break
			}
		}
	}
	return parts
}

// packBytes returns how much to fill of a buffer that begins with the item.
func (it *Item) packBytes(bufferBytes int) int {
	switch {
	case it.Packer != nil || bufferBytes < packetBytes:
		return bufferBytes
	case it.Narrow:
		bufferBytes = min(bufferBytes, narrowPackBytes)
	}
	return bufferBytes - bufferBytes%packetBytes
}

// pack fills a buffer with the items from the packed cursor on, for as long as
// they come from the same device, or all from the host.
func (p *Peer) pack(buffer *netbuf.Buffer, packer AsyncPacker) {
	o := &p.out
	c := p.node.spareBuffers.Get()
	c.peer, c.buffer, c.first, c.traced = p, buffer, o.packed.item, false
	c.filling = false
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
			if n = int(min(length, int64(len(room)))); it.padded {
				clear(room[:n])
			} else {
				it.Source.Pack(room[:n], offset)
				c.filling = packer != nil
			}
		}
		room = room[n:]
		if o.packed.position += int64(n); o.packed.position == it.encodedBytes {
			o.packed = cursor{item: o.packed.item + 1}
			p.prefetch(int(o.packed.item - o.acknowledged))
			if it = o.item(o.packed.item); it == nil || p.isDirect(it) || it.Packer != packer || !p.node.config.Batch {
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
		// The buffer must not leave, even if its items had all been withdrawn before.
		p.out.hasFailedItems = true
	}
	p.markUrgent()
}

// consume accounts for n bytes of the flow that a write took.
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
		if n, head.unsent = n-step, head.unsent[step:]; len(head.unsent) == 0 {
			p.releaseBuffer()
		}
	}
}
