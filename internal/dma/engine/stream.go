package engine

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// The head of a Put is an end: a GPU number, a handle and a layout. A kernel and the
// serial number of a revocable request follow, if there is either or a span.
var _ [link.MaxHeadBytes - (4 + 12 + layout.MaxEncodedBytes + 1 + 8 + ops.SpanBytes)]struct{}

// gatherRunBytes is the shortest run that the kernel gathers faster than we pack it.
const gatherRunBytes = 2 << 10

func (c *copyOp) startStream() *fault.Error {
	if err := c.engine.pin(&c.from, &c.src); err != nil {
		return err.In("source")
	}
	if !c.offer() && !c.write() {
		c.stream()
	}
	return nil
}

// unshared is the error of an offer or a remote write that is not possible.
func (e *Engine) unshared(reason error) *fault.Error {
	return fault.New(fault.Unshared, "rank %d: %w", e.rank, reason)
}

// neverShared is unshared for a cause that holds for all later copies between two memories.
func (e *Engine) neverShared(reason error) *fault.Error {
	return fault.New(fault.NeverShared, "rank %d: %w", e.rank, reason)
}

// finishOrStream ends an offer or a remote write. If that was not possible, it tells
// refuse and sends the bytes after all.
func (c *copyOp) finishOrStream(err *fault.Error, refuse func(*copyOp, error)) {
	switch {
	case err == nil || err.Code != fault.Unshared && err.Code != fault.NeverShared || c.item.InDoubt:
		c.finishItem(err)
	case c.err != nil:
		c.finish(c.err)
	default:
		refuse(c, err)
		c.stream()
	}
}

// stream sends the bytes of a source that is pinned.
func (c *copyOp) stream() {
	e, it := c.engine, &c.item
	it.Source, it.Size, it.Entry, it.Packer = (*source)(c), c.bytes, c.Entry, e.packerOf(c.from.Device())
	run := c.src.layout.Run
	it.Direct = c.src.onHost() && c.bytes >= link.DirectBytes && run >= gatherRunBytes
	it.MayFault, c.paddedFrom = c.from.MayFault(), c.bytes
	it.Narrow = run < link.NarrowRunBytes && c.bytes > run
	// Zeros would be taken for operands, and spoil what others have contributed.
	it.Exact = c.kernel != 0
	e.node.Peer(c.dst.rank()).Send(wire.Put, c.head(), it)
}

func (c *copyOp) head() wire.Body {
	head := c.dst.append(c.engine.node.Body())
	if c.requester != nil && c.request.revocable {
		head = head.Uint8(uint8(c.kernel)).Uint64(c.request.serial)
	} else if c.kernel != 0 || c.Entry.Span.Own {
		head = head.Uint8(uint8(c.kernel)).Uint64(0)
	}
	return c.appendSpan(head)
}

// source is how the link sees a copy that is streamed.
type source copyOp

func (s *source) Pack(dst []byte, offset int64) {
	if s.item.MayFault {
		(*copyOp)(s).packOrPad(dst, offset)
		return
	}
	if s.src.onHost() {
		layout.Pack(dst, s.from.Host, &s.src.layout, offset)
		return
	}
	stageTransfers(s.item.Packer.(*gpuPacker).batch(), device.DeviceToHost, dst, side{base: s.from.Pointer(), layout: &s.src.layout, position: offset})
}

func (s *source) Span(offset int64) []byte {
	at, length := s.src.layout.RunAt(offset)
	return s.from.Host[at:][:length]
}

func (s *source) Finished(err *fault.Error) {
	code := region.PathStaged
	if s.src.onHost() && s.dst.onHost() {
		code = region.PathStreamed
	}
	s.path = code + region.Path(s.engine.node.Peer(s.dst.rank()).Network())
	(*copyOp)(s).finishItem(err)
}

// A gpuPacker fills output buffers from one GPU's memory. It implements link.AsyncPacker.
type gpuPacker struct {
	engine *Engine
	device *device.Device
	// open collects the transfers into the buffer that is being packed.
	open  *download
	spare fifo.FreeList[download]
}

// A download fills one output buffer.
type download struct {
	batch device.Batch
	done  func(*fault.Error)
}

// packerOf returns nil for host memory, whose device is nil.
func (e *Engine) packerOf(d *device.Device) link.AsyncPacker {
	if d == nil {
		return nil
	}
	for _, p := range e.packers {
		if p.device == d {
			return p
		}
	}
	e.packers = append(e.packers, &gpuPacker{engine: e, device: d})
	return e.packers[len(e.packers)-1]
}

// batch returns the batch that the next Submit starts.
func (p *gpuPacker) batch() *device.Batch {
	if p.open == nil {
		p.open = p.spare.Get()
		p.open.batch.Transfers = p.open.batch.Transfers[:0]
	}
	return &p.open.batch
}

func (p *gpuPacker) Submit(done func(*fault.Error)) {
	d := p.open
	p.open, d.done = nil, done
	if d.batch.Done == nil {
		d.batch.Done = p.engine.whenDone(func(err *fault.Error) {
			d.done(err)
			p.spare.Put(d)
		})
	}
	p.engine.ledger.GPU.Given.Add(1)
	p.device.Submit(&d.batch)
}
